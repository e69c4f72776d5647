"""Makes the name "adverb" known to torch.distributed.

An entry point runs this inside every `import torch`. So it loads neither the library nor the
backend, and it is outside adverb.torch, which may be the module that is importing torch.
"""


def _create(options: object, _backend_options: object) -> object:
    from adverb.torch._creating import create

    return create(options)


def register() -> None:
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "ADVERB"):
        dist.Backend.register_backend("adverb", _create, extended_api=True, devices=["cpu", "cuda"])
