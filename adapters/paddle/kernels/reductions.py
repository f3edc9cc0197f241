"""Reductions, scans and rankings."""

from typing import Any

from harness.adapter import UnsupportedError
from harness.adapter.calls import Expression, apply, binary, is_float

from .given import Given, Output, flat, promoted, reads


def _over(given: Given) -> dict[str, Any]:
    """An empty list of axes means all of them. `sum` also takes `keepdim` in the place of `dtype`."""
    axis = given.get("axis")
    keepdim = given.get("dtype") is True or bool(given.get("keepdim"))
    return {"dim": None if axis == [] else axis, "keepdim": keepdim}


def _operand(given: Given) -> Any:
    x = promoted(given, "x")
    if is_float(x):
        return x if x.dtype == given.dtype else apply("cast", x, dtype=given.dtype.name)
    return x.astype("int64")


def _reduction(given: Given) -> Expression:
    return apply(given.name, _operand(given), **_over(given))


def _spread(given: Given) -> Expression:
    correction = given.get("correction", 1)
    correction = int(given.get("unbiased", True)) if correction == 1 else correction
    return apply(given.name, given.take("x"), correction=correction, **_over(given))


def _norm(given: Given) -> Expression:
    given.require(asvector=False)
    return apply("norm", given.take("x"), p=given["p"], **_over(given))


def _squared_norm(given: Given) -> Output:
    return Output(apply("sum", apply("square", given.take("x"))), lambda array: array.reshape(()))


def _clip_by_norm(given: Given) -> Expression:
    x, most = given.take("x"), given["max_norm"]
    return binary("mul", apply("div", x, binary("maximum", apply("norm", x), most)), most)


def _scan(given: Given) -> Expression:
    if given.get("axis") is None:
        return apply(given.name, given.take("x", flat), dim=0)
    return apply(given.name, _operand(given), dim=given["axis"])


def _position(given: Given) -> Expression:
    return apply(given.name, given.take("x"), **_over(given))


def _topk(given: Given) -> list[Output]:
    if not given["sorted"]:
        raise UnsupportedError("sorted=False")
    x, settings = given.take("x"), {"k": given["k"], "dim": given.get("axis", -1), "largest": given["largest"]}
    return [Output(apply("topk", x, output=output, **settings)) for output in ("values", "indices")]


def _sort(given: Given) -> Expression:
    settings = {"dim": given["axis"], "descending": given["descending"], "stable": given.get("stable", False)}
    return apply(given.name, given.take("x"), **settings)


KERNELS = {
    **reads("amax amin logsumexp max mean min prod sum", _reduction, "x axis"),
    **reads("_C_ops.sum", _reduction, "x axis dtype keepdim"),
    **reads("std var", _spread, "x axis"),
    **reads("linalg.vector_norm", _norm, "x p axis"),
    **reads("_C_ops.p_norm", _norm, "x p axis epsilon keepdim asvector", is_partial=True),
    **reads("_C_ops.squared_l2_norm", _squared_norm, "x"),
    **reads("_C_ops.clip_by_norm", _clip_by_norm, "x max_norm"),
    **reads("cumprod cumsum", _scan, "x axis"),
    **reads("argmax argmin", _position, "x axis"),
    **reads("topk", _topk, "x k", is_partial=True),
    **reads("argsort sort", _sort, "x axis"),
}
