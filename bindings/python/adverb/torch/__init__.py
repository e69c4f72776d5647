"""The backend "adverb" of torch.distributed. Importing this registers it, as installing does."""

from adverb._register import register as _register

_register()
