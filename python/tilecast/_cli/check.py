"""The result of `tilecast check`, for the terminal."""

from tilecast._check import Check, LayerCheck
from tilecast._cli.terminal import print_line, print_table
from tilecast._errors import Error
from tilecast._wording import shortened


def _fault_text(layer: LayerCheck, result: Check) -> str:
    if layer.status == "drift":
        return (
            f"drifts: its relative error is {layer.error:.1e}, beyond {result.tolerance:.1e}. "
            "If --precision f32 passes, rounding is the cause"
        )
    fault = "overflows" if layer.status == "overflow" else "turns NaN"
    if layer.fails_in_fp32:
        return f"{fault}, and so does the fp32 reference. Look at the model and its inputs"
    if layer.largest > layer.limit:
        cause = f"its values reach {layer.largest:.3g}, and the chip stores at most {layer.limit:.3g} there"
    else:
        cause = f"its weights or a value inside it may not fit {result.precision}"
    return f"{fault}: {cause}. Try a precision with more range, such as bf16"


def report_agreement(result: Check) -> None:
    """Raises an error if the language model's logits are at fault."""
    print_table(
        (f"Over {result.tokens} tokens, against fp32", ">Value"),
        (
            ("KL divergence", f"{result.kl:.4g}"),
            ("Top-token agreement", f"{result.top_token_agreement:.1%}"),
            ("Relative error of the logits", f"{result.layers[0].error:.1e}"),
        ),
    )
    if (logits := result.first_fault) is None:
        return
    if logits.status == "drift":
        raise Error(f"the KL divergence is beyond {result.tolerance:g}. Choose a wider precision or wider weights")
    raise Error(f"the model {_fault_text(logits, result)}")


def report_check(result: Check) -> None:
    """Raises an error that names the first layer at fault."""
    print_table(
        ("Layer", ">Relative error", ">Largest in fp32", "Status"),
        ((shortened(each.name), f"{each.error:.1e}", f"{each.largest:.3g}", each.status) for each in result.layers),
    )
    print_line()
    if layer := result.first_fault:
        raise Error(f"layer '{layer.name}' is the first that {_fault_text(layer, result)}")
    print_line(f"In {result.precision}, every layer is within {result.tolerance:.1e} of the fp32 reference", "green")
