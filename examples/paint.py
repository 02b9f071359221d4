"""Times a diffusion pipeline end to end: text encoder, 20 guided steps of a U-Net, and the image decoder.

By default the models are small, with seeded weights, and the pipeline really runs into image.png. With --full they have
the sizes of Stable Diffusion 1.5 and no weights, and the same calls are only timed.
"""

import sys
from collections.abc import Callable

import diffusers
import torch
import transformers

import tilecast

FULL, STEPS, GUIDANCE = "--full" in sys.argv, 20, 7.5
side, width, depth = (64, 768, 12) if FULL else (8, 32, 1)
unet_sizes = {"block_out_channels": (320, 640, 1280, 1280), "layers_per_block": 2}
if not FULL:
    unet_sizes = {"block_out_channels": (64,), "layers_per_block": 1, "mid_block_type": None}
    unet_sizes |= {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["CrossAttnUpBlock2D"]}
channels = (128, 256, 512, 512) if FULL else (32, 32)

torch.manual_seed(0)
with torch.device("meta" if FULL else "cpu"):
    text_sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": depth}
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(num_hidden_layers=depth, **text_sizes))
    unet = diffusers.UNet2DConditionModel(cross_attention_dim=width, **unet_sizes)
    vae = diffusers.AutoencoderKL(
        block_out_channels=channels,
        layers_per_block=2 if FULL else 1,
        down_block_types=["DownEncoderBlock2D"] * len(channels),
        up_block_types=["UpDecoderBlock2D"] * len(channels),
    )
decoder = torch.nn.Sequential(vae.post_quant_conv, vae.decoder)

ids, noise = torch.randint(1000, (2, 77)), torch.randn(1, 4, side, side)  # ids: an empty prompt's, and the prompt's
examples = {
    "text": (ids,),
    "unet": (noise.repeat(2, 1, 1, 1), torch.tensor(0), torch.zeros(2, 77, width)),
    "decoder": (noise,),
}
models = {"text": text.eval(), "unet": unet.eval(), "decoder": decoder.eval()}
executable = tilecast.compile(models, "atom", example_inputs=examples)


def paint(call: Callable[..., torch.Tensor]) -> torch.Tensor:
    """The scheduler's arithmetic stays in PyTorch, and is not timed."""
    scheduler = diffusers.DDIMScheduler(
        beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", clip_sample=False
    )
    scheduler.set_timesteps(STEPS)
    prompts, latents = call("text", ids), noise
    for timestep in scheduler.timesteps:
        free, guided = call("unet", latents.repeat(2, 1, 1, 1), timestep, prompts).chunk(2)
        latents = scheduler.step(free + GUIDANCE * (guided - free), timestep, latents).prev_sample
    return call("decoder", latents / vae.config.scaling_factor)


total_ms = 0
for entry, calls in {"text": 1, "unet": STEPS, "decoder": 1}.items():
    each_ms = tilecast.profile(executable, entry=entry).summary()["latency_us"] / 1e3
    total_ms += calls * each_ms
    print(f"{entry}: {calls} x {each_ms:.3f} ms")
if not FULL:
    runtime = tilecast.Runtime(executable)
    image = paint(lambda entry, *inputs: runtime.run(*inputs, entry=entry)[0])
    diffusers.image_processor.VaeImageProcessor().postprocess(image)[0].save("image.png")
print(f"One image in {total_ms:.2f} simulated ms")
