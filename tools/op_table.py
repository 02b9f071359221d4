"""Writes docs/ops.md from the front ends' own tables: PYTHONPATH=python python tools/op_table.py"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/ops.md"
_HEADING = """# Supported ops

`tools/op_table.py` writes this page from the code that decides support. [host-and-control.md](host-and-control.md)
explains host ops and control flow.
"""

# PyTorch has no closed list of ops, so these are chosen by hand. test_op_table.py checks that each is refused.
_REFUSED_IN_PYTORCH = """
    bincount binomial cholesky_solve digamma erfinv fractional_max_pool2d frexp gcd histc i0 igamma lcm lgamma
    linalg_cholesky_ex linalg_eig linalg_inv_ex linalg_lstsq linalg_lu linalg_matrix_exp linalg_qr
    linalg_solve_triangular logcumsumexp median mode nanmedian nextafter poisson polygamma put quantize_per_tensor
    segment_reduce special_bessel_j0 special_ndtri special_zeta unique_consecutive _ctc_loss _linalg_eigh
    _linalg_slogdet _linalg_solve_ex _linalg_svd
"""
REFUSED_IN_PYTORCH = _REFUSED_IN_PYTORCH.split()


def _section(title: str, names: Iterable[str]) -> str:
    listing = textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120, break_on_hyphens=False)
    return f"\n### {title}\n\n{listing}\n"


def onnx_part() -> str:
    from tilecast._frontends.onnx.node import HOST_OPS
    from tilecast._frontends.onnx.ops.microsoft import DOMAIN, SCHEMAS
    from tilecast._frontends.onnx.support import standard_ops, supported_ops

    supported = set(supported_ops())
    return (
        "\n## ONNX\n\n[onnx.md](onnx.md) has the restrictions.\n"
        + _section("On the device", supported - HOST_OPS)
        + _section("On the host", HOST_OPS)
        + _section("Refused", set(standard_ops()) - supported)
        + _section("Of ONNX Runtime, on the device", (name.removeprefix(f"{DOMAIN}.") for name in SCHEMAS))
    )


def torch_part() -> str:
    from tilecast._frontends.torch import ops  # noqa: F401 (fills the table of translations)
    from tilecast._frontends.torch.node import COMPLEX_TRANSLATIONS, TRANSLATIONS
    from tilecast._rbln.custom_ops.schemas import NAMESPACE

    # The vendor's ops join the table once their stand-in is imported, and have a page of their own.
    names = {name for name in TRANSLATIONS | COMPLEX_TRANSLATIONS if not name.startswith(f"{NAMESPACE}.")}
    on_host = {name for name, translation in TRANSLATIONS.items() if translation.host}
    return (
        "\n## PyTorch\n\nOther ATen ops work where PyTorch decomposes them into these, and are otherwise refused.\n"
        + _section("On the device", names - on_host)
        + _section("On the host", on_host)
        + "\nThe scatters, `index_put` and `index_reduce` stay on the device for plain writes at constant indices,\n"
        + "under a mask, to [state](pytorch.md#state), or of up to 4,096 rows.\n"
        + "Indexing needs the host only for a mask that is not constant, and `multinomial` only for several\n"
        + "samples without replacement.\n"
        + _section("On complex numbers", COMPLEX_TRANSLATIONS)
        + _section("Refused, among others", REFUSED_IN_PYTORCH)
        + "\nThese work only on constants. A [`Lowering`](research.md#ops-of-your-own) can add one.\n"
    )


if __name__ == "__main__":
    PAGE.write_text(_HEADING + onnx_part() + torch_part())
