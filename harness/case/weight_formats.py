"""Reads the files in which PyTorch, Paddle and Hugging Face keep weights, without those libraries.

`torch.save` and `paddle.save` write pickles. They are read with stand-ins for the few names that a state dict uses, so
nothing that a file names is ever imported or called.
"""

import io
import pickle
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from harness.ops.arrays import HostArray

from .data_error import DataError

# Each dtype's name in safetensors, and that of its storage class in PyTorch. The others go by their own names there.
_DTYPES: list[tuple[Any, str, str | None]] = [
    (np.float64, "F64", "Double"),
    (np.float32, "F32", "Float"),
    (np.float16, "F16", "Half"),
    (ml_dtypes.bfloat16, "BF16", "BFloat16"),
    (ml_dtypes.float8_e4m3fn, "F8_E4M3", None),
    (ml_dtypes.float8_e4m3fnuz, "F8_E4M3FNUZ", None),
    (ml_dtypes.float8_e5m2, "F8_E5M2", None),
    (ml_dtypes.float8_e5m2fnuz, "F8_E5M2FNUZ", None),
    (ml_dtypes.float8_e8m0fnu, "F8_E8M0", None),
    (np.int64, "I64", "Long"),
    (np.int32, "I32", "Int"),
    (np.int16, "I16", "Short"),
    (np.int8, "I8", "Char"),
    (np.uint64, "U64", None),
    (np.uint32, "U32", None),
    (np.uint16, "U16", None),
    (np.uint8, "U8", "Byte"),
    (np.bool_, "BOOL", "Bool"),
]
_PADDLE_NAMES = "StructuredToParameterName@@"
_MODEL_KEYS = ("state_dict", "model_state_dict", "model")
"""Where training scripts put the weights in a checkpoint."""


class StateDict(NamedTuple):
    tensors: dict[str, HostArray]
    is_paddle: bool = False


def read_state_dict(content: bytes, most_bytes: int) -> StateDict:
    """The format is told from the content. Raises `DataError`."""
    try:
        if content[8:9] == b"{":
            views = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
            return StateDict({name: _safetensor(name, view) for name, view in views})
        if content.startswith(b"PK"):
            return StateDict(_tensors_in(_torch_archive(content, most_bytes)))
        if content.startswith(pickle.PROTO):
            return _paddle_pickle(content)
    except DataError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise DataError(f"is cut off or damaged: {error}") from None
    if content.startswith(b"version https://git-lfs"):
        raise DataError("is a pointer of Git LFS; fetch the file with `git lfs pull`")
    raise DataError("is damaged, or is not a safetensors file or a state dict from torch.save or paddle.save")


def _safetensor(name: str, view: Mapping[str, Any]) -> HostArray:
    dtypes = {code: dtype for dtype, code, _ in _DTYPES}
    if view["dtype"] not in dtypes:
        raise DataError(f"holds {name!r} as {view['dtype']}, which cannot be read; save it as a float")
    return _paddle_bfloat16(np.frombuffer(view["data"], dtypes[view["dtype"]]).reshape(view["shape"]))


def _paddle_bfloat16(array: HostArray) -> HostArray:
    """Paddle hands bfloat16 to NumPy, and so to every file, as uint16."""
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.uint16 else array


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, stand_ins: Mapping[str, Any], storage: Callable[..., Any] | None = None) -> None:
        super().__init__(io.BytesIO(content))
        self._stand_ins, self._storage = {"collections.OrderedDict": lambda: _Dict(), **stand_ins}, storage

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module.replace('numpy.core', 'numpy._core')}.{name}"
        if path not in self._stand_ins:
            raise DataError(f"holds a {path}, and no code is run to read a file; save only the model's state_dict()")
        return self._stand_ins[path]

    def persistent_load(self, saved: Any) -> Any:
        if self._storage is None:
            raise pickle.UnpicklingError("it refers to a storage")
        return self._storage(*saved)


class _Dict(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """Drops a state dict's `_metadata`."""


def _torch_archive(content: bytes, most_bytes: int) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > most_bytes:
            raise DataError(f"expands to {size:,} bytes; the limit is {most_bytes:,}")
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    if "data.pkl" not in members or members.get("byteorder", b"little") != b"little":
        raise DataError("is an archive, but not a state dict that torch.save wrote on a little-endian machine")

    def tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> HostArray:
        data, name = storage
        if (name := name or rest[2]) not in names.values():
            raise pickle.UnpicklingError("a tensor has no dtype")
        dtype = np.dtype(name)
        if any(isinstance(each, dict) and each.get("neg") for each in rest):
            raise DataError("holds a tensor whose negation is pending; save it after resolve_neg()")
        # The constructor checks that every element lies inside the buffer.
        return np.ndarray(shape, dtype, data, offset * dtype.itemsize, [step * dtype.itemsize for step in strides])

    names = {f"torch.{np.dtype(dtype).name}": np.dtype(dtype).name for dtype, _, _ in _DTYPES}
    names |= {f"torch.{kind}Storage": np.dtype(dtype).name for dtype, _, kind in _DTYPES if kind}
    stand_ins = {
        **names,
        "torch.storage.UntypedStorage": None,
        "torch._utils._rebuild_tensor_v2": tensor,
        "torch._utils._rebuild_tensor_v3": tensor,
        "torch._utils._rebuild_parameter": lambda data, *_: data,
    }
    return _Unpickler(members["data.pkl"], stand_ins, lambda _, name, key, *__: (members[f"data/{key}"], name)).load()


class _PickledDtype:
    def __init__(self, code: str, *flags: object) -> None:
        self.code = code

    def __setstate__(self, state: Any) -> None:
        self.code = state[1] + self.code


class _PickledArray:
    """NumPy's own `__setstate__` trusts what it is given."""

    def __init__(self, *unused: object) -> None:
        self.array: HostArray | None = None

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, by_columns, data = state
        if np.dtype(dtype.code).kind not in "biuf":
            raise DataError(f"holds {np.dtype(dtype.code)} values, which are not real numbers")
        self.array = _paddle_bfloat16(np.frombuffer(data, dtype.code).reshape(shape, order="F" if by_columns else "C"))


def _paddle_pickle(content: bytes) -> StateDict:
    stand_ins = {
        "numpy._core.multiarray._reconstruct": lambda *_: _PickledArray(),
        "numpy.ndarray": None,
        "numpy.dtype": lambda *arguments: _PickledDtype(*arguments),
        "_codecs.encode": lambda text, _: text.encode("latin-1"),
    }
    saved = _Unpickler(content, stand_ins).load()
    # Only this key shows whose layout the arrays have.
    if not isinstance(saved, dict) or saved.pop(_PADDLE_NAMES, None) is None:
        raise DataError("is a pickle, but not a state dict from paddle.save, or from torch.save since PyTorch 1.6")
    arrays = {name: value.array if isinstance(value, _PickledArray) else value for name, value in saved.items()}
    return StateDict(_tensors_in(arrays), is_paddle=True)


def _tensors_in(saved: Any) -> dict[str, HostArray]:
    if not isinstance(saved, dict):
        raise DataError("does not hold a state dict, which maps names to tensors")
    nested = [saved[key] for key in _MODEL_KEYS if isinstance(saved.get(key), dict)]
    tensors = nested[0] if len(nested) == 1 else saved
    for name, value in tensors.items():
        if not isinstance(name, str) or not isinstance(value, np.ndarray):
            raise DataError(f"holds {name!r}, which is not a tensor; save only the model's state_dict()")
    return dict(tensors)
