"""Makes an error name the layer that it comes from."""

from tilecast._errors import Error


def blame(error: Error, layer: str, details: str) -> None:
    """Leaves alone an error that already names a layer further in."""
    message = str(error).removeprefix(f"layer '{layer}': ")
    error.args = (message if message.startswith("layer '") else f"layer '{layer}' {details}: {message}",)
