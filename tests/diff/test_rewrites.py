"""Each right rewrite of a training script agrees, and each wrong one is placed and named."""

import pytest


def nightly(*values):
    return pytest.param(*values, marks=pytest.mark.nightly)


def assert_agrees(result, steps="3 agree", is_exact=True):
    assert (result.status, result.findings) == ("pass", []), result.reason
    assert result.scope["Steps"].startswith(steps)
    assert result.losses == pytest.approx(result.reference.losses, rel=2e-2)
    assert not is_exact or not result.remarks


def assert_found(scripts, result, step, variant, line):
    (finding,) = result.findings
    assert (result.status, finding.step, finding.variant) == ("fail", step, variant), result.reason
    assert line in scripts.line(finding.source or finding.other_source)
    assert result.reference.parts_at == step


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        ("train.py", "train.py ranks accumulate=2"),
        ("train.py", "train.py packed bfloat16 masters eager"),
        nightly("train.py clip", "train.py clip autocast=float16 loss_scale"),
        nightly("train.py", "train.py accumulate=4"),
        nightly("train.py", "train.py accumulate=4 late"),
        nightly("train.py", "train.py ranks by_hand"),
        nightly("train.py", "train.py autocast fused"),
        nightly("styles.py", "styles.py workers by_hand zeros evaluate"),
        nightly("styles.py", "styles.py checkpoint closure channels_last"),
        nightly("styles.py", "styles.py checkpoint reentrant two"),
        nightly("styles.py", "styles.py fused own"),
        nightly("styles.py", "styles.py float64"),
        nightly("styles.py", "styles.py compile aot"),
        nightly("styles.py adam", "styles.py adam foreach autocast"),
        nightly("adversaries.py", "adversaries.py apart"),
        nightly("packing.py", "packing.py packed autocast"),
    ],
)
def test_a_right_rewrite_agrees_in_float64(scripts, reference, other):
    assert_agrees(scripts.diff(reference, other))


@pytest.mark.parametrize(
    ("reference", "other", "reason"),
    [
        nightly("styles.py", "styles.py numpy_data", "data is the other's, rounded"),
        nightly("styles.py", "styles.py stored_constant", "a constant"),
        nightly("styles.py steady", "styles.py steady compile", "compiled regions"),
        nightly("adversaries.py bare", "adversaries.py bare sparse", "no float64 shadow"),
        nightly("styles.py adam", "styles.py adam reload", "loads a checkpoint"),
        nightly("train.py clip", "train.py clip clip_by_hand autocast", "1e-06"),
    ],
)
def test_a_rounding_that_gets_into_the_shadows_is_allowed_for_and_said(scripts, reference, other, reason):
    result = scripts.diff(reference, other)
    assert_agrees(result, is_exact=False)
    assert [reason in remark.message for remark in result.remarks] == [True]


@pytest.mark.parametrize(
    ("words", "step", "variant", "line"),
    [
        ("accumulate=2 mean_of_means", 0, "mean_of_means", "# backward"),
        nightly("accumulate=2 schedule_each", 0, "schedule_each_micro_batch", "schedule.step()"),
        ("uncleared", 1, "not_cleared", "# backward"),
        nightly("ranks by_hand summed", 0, "summed_over_ranks", "# all_reduce"),
        ("bfloat16", 0, "no_master_weights", "# optimizer"),
        ("autocast scale=1.0001", 0, "attention_scale", "# attention"),
        ("packed attend", 0, "documents_attend", "# attention"),
        nightly("ranks unsynced", 0, "not_synchronized", "self.up("),
        nightly("ranks same_data", 0, "same_data_on_ranks", "model(ids"),
        nightly("ranks mean_of_means", 0, "mean_of_means", "# backward"),
        nightly("autocast tanh accumulate=2", 0, "formula", "# gelu"),
        nightly("norm_eps=1e-6", 0, "settings", "# norm"),
        nightly("eps=1e-7", 0, "eps", "# optimizer"),
        nightly("halved_gradient accumulate=2", 0, "factor", "hidden / 2"),
        nightly("frozen", 0, "not_trained", "self.up("),
        nightly("rolled_labels", 0, "labels", "# loss"),
        nightly("clamped", 1, "changed_between_steps", "# embeddings"),
        nightly("seed=1", 0, "other_weights", "# embeddings"),
        nightly("data_seed=100", 0, "other_data", "model(ids"),
        nightly("clip", 0, "clipped_on_one_side", "# clip"),
    ],
)
def test_a_wrong_rewrite_is_one_finding(scripts, words, step, variant, line):
    assert_found(scripts, scripts.diff("train.py", f"train.py {words}", step + 1), step, variant, line)


@pytest.mark.parametrize(
    ("reference", "other", "step", "variant", "line"),
    [
        nightly("train.py clip", "train.py clip loss_scale clip_scaled", 0, "clipped_before_unscaling", "# clip"),
        nightly("train.py packed", "train.py packed attend", 0, "documents_attend", "# attention"),
        nightly("packing.py", "packing.py packed mask", 0, "documents_attend", "# model"),
        nightly("packing.py eager", "packing.py packed mask eager autocast", 0, "documents_attend", "# model"),
        nightly("adversaries.py pooled", "adversaries.py pooled in_half", 0, "precision_lost", "# pool"),
        nightly("adversaries.py", "adversaries.py beta", 0, "betas", "# forging"),
        nightly("adversaries.py", "adversaries.py uncleared", 1, "not_cleared", "# critic"),
        nightly("adversaries.py bare", "adversaries.py bare sigmoid", 0, "formula", "# activation"),
        nightly("styles.py", "styles.py checkpoint forget", 0, None, "self.drop("),
        nightly("styles.py", "styles.py own decoupled", 1, "decay_decoupled", "optimizer.step()"),
        nightly("styles.py", "styles.py rounded", 0, "precision_lost", "# rounded"),
        nightly("styles.py", "styles.py hook", 0, "factor", "register_hook"),
        nightly("styles.py", "styles.py no_bias_decay", 0, "weight_decay", "# optimizer"),
        nightly("styles.py", "styles.py smoothed", 0, "extra_term", "# loss"),
        nightly("styles.py", "styles.py barely_smoothed", 0, "extra_term", "# loss"),
        nightly("styles.py", "styles.py mean_of_means", 0, "mean_of_means", "# parts"),
        nightly("styles.py", "styles.py sum", 0, "summed_over_samples", "backward()"),
        nightly("styles.py", "styles.py evaluate left_in_eval", 1, "draws_on_one_side", "self.drop("),
        nightly("styles.py", "styles.py evaluate in_train_mode", 1, None, "self.features("),
        nightly("styles.py", "styles.py numpy_write", 1, "changed_between_steps", "self.head("),
        nightly("styles.py limit_100", "styles.py limit_200", 0, "other_clip", "clip_grad_norm_"),
        nightly("styles.py adam", "styles.py adam reload lose_state", 1, "optimizer_state_lost", "Adam("),
    ],
)
def test_other_slips(scripts, reference, other, step, variant, line):
    assert_found(scripts, scripts.diff(reference, other, step + 1), step, variant, line)


def test_a_buffer_that_is_rebound_is_followed(scripts):
    assert_agrees(scripts.diff("averaging.py", "averaging.py rebind"))
    (finding,) = scripts.diff("averaging.py", "averaging.py rebind faster").findings
    assert finding.step == 0 and "the values of mean differ by" in finding.message


SAVING = "train.py dropout=0.1 save_at=1"
RESUMING = "train.py dropout=0.1 resume=step1.pt"


def test_a_resumed_run_is_lined_up(scripts):
    result = scripts.diff(SAVING, RESUMING)
    assert (result.status, result.reference.first_step) == ("pass", 1), result.reason
    assert result.scope["Steps"] == "2 agree, from step 1 on, and the recording has no more"
    assert result.losses[:2] == result.reference.losses


@pytest.mark.parametrize(
    ("word", "variant", "line"),
    [
        ("lose_optimizer", "optimizer_state_lost", "# optimizer"),
        nightly("lose_schedule", "schedule_lost", "LambdaLR"),
        nightly("lose_random", "random_state_lost", "self.drop("),
        nightly("lose_position", "data_position_lost", "model(ids"),
    ],
)
def test_what_a_resumed_run_has_lost(scripts, word, variant, line):
    assert_found(scripts, scripts.diff(SAVING, f"{RESUMING} {word}", 1), 1, variant, line)


@pytest.mark.nightly
def test_the_reference_is_taken_on_to_a_later_checkpoint(scripts):
    scripts.saved("train.py save_at=6", steps=7)
    assert_agrees(scripts.diff("train.py", "train.py resume=step6.pt", live=True), "3 agree, from step 6", False)
    lost = scripts.diff("train.py", "train.py resume=step6.pt lose_optimizer", live=True)
    assert_found(scripts, lost, 6, "optimizer_state_lost", "# optimizer")
    assert scripts.diff("train.py", "train.py resume=step6.pt").findings[0].variant == "other_weights"


@pytest.mark.nightly
def test_a_checkpoint_hides_no_slip_in_mixed_precision(scripts):
    reference, other = "train.py autocast save_at=2", "train.py autocast resume=step2.pt"
    assert_agrees(scripts.diff(reference, other, live=True))
    slipped = scripts.diff(reference, f"{other} tanh", live=True)
    assert_found(scripts, slipped, 2, "formula", "# gelu")


@pytest.mark.nightly
def test_master_weights_must_be_restored_too(scripts):
    reference, other = "train.py bfloat16 masters save_at=2", "train.py bfloat16 masters resume=step2.pt"
    assert_agrees(scripts.diff(reference, other, live=True))
    assert scripts.diff(reference, f"{other} lose_masters").findings[0].variant == "other_weights"


@pytest.mark.nightly
@pytest.mark.parametrize("form", ["", "fused"])
def test_steps_that_a_loss_scaler_skips_are_left_out_of_both(scripts, form):
    other = f"train.py autocast=float16 loss_scale=4e6 {form}"
    result = scripts.diff("train.py", other, live=True)
    assert_agrees(result)
    assert "that a loss scaler skipped" in result.scope["Left out on both sides"]
    assert scripts.diff("train.py", other).findings[0].variant == "skipped_steps"


@pytest.mark.nightly
def test_nan_is_never_a_pass(scripts):
    assert "NaN" in scripts.diff("styles.py", "styles.py nan").findings[0].message
    assert scripts.diff("styles.py nan", "styles.py nan").status == "unjudged"


@pytest.mark.nightly
def test_given_weights_and_batches_reach_ranks_micro_batches_and_master_weights(scripts):
    other = "train.py seed=1 bfloat16 masters accumulate=2 ranks"
    assert_agrees(scripts.diff("train.py", other, same_weights=True))
    assert_agrees(scripts.diff("styles.py", "styles.py fused numpy_data", same_weights=True, same_data=True))


@pytest.mark.nightly
class TestPaddle:
    @pytest.fixture
    def port(self, scripts):
        pytest.importorskip("paddle")
        return lambda optimizer, words="": scripts.diff(
            f"classifier.py optimizer={optimizer}",
            f"classifier_paddle.py optimizer={optimizer} {words}",
            same_weights=True,
            same_data=True,
        )

    @pytest.mark.parametrize(("optimizer", "words"), [("adam", ""), ("sgd", "momentum=0.8")])
    def test_a_right_port_agrees(self, port, optimizer, words):
        result = port(optimizer, words)
        assert_agrees(result, is_exact=False)
        assert {each.kind for each in result.remarks} == {"rounding", "running_variance"}
        pairs = {each.name: (each.reference, each.conversion) for each in result.reference.pairing}
        assert pairs["hidden.weight"] == ("4.weight", "transposed")

    @pytest.mark.parametrize(
        ("optimizer", "words", "variant", "line"),
        [
            ("sgd", "", "momentum", "# momentum"),
            ("rmsprop", "", "eps", "# rmsprop"),
            ("rmsprop", "eps=1e-8", "epsilon_inside_root", "optimizer.step()"),
            ("adam", "norm_eps=1e-6", "settings", "# norm"),
            ("adam", "bn_momentum=0.1", "momentum", "self.bn("),
        ],
    )
    def test_another_default(self, scripts, port, optimizer, words, variant, line):
        assert_found(scripts, port(optimizer, words), 0, variant, line)


@pytest.mark.nightly
def test_a_schedule_that_is_ahead_to_no_effect_yet_gets_a_remark(scripts):
    assert_agrees(scripts.diff("stepped.py", "stepped.py"))
    (remark,) = scripts.diff("stepped.py", "stepped.py early").remarks
    assert "the other run steps its schedule before its first update" in remark.message
