"""Compilation ahead of a live stream."""

from typing import Any

from river import compose

from streamfit import registry


def precompile(*models: Any) -> None:
    """Load or compile every kernel that these models can call, so that no later call waits.

    A wheel has the machine code already, and loading it takes milliseconds. An editable install
    compiles for up to a minute a model, and caches the code on disk. The models are not modified.

    Parameters
    ----------
    models
        Models, or river pipelines that contain them. The default is every registered model.

    """
    for model in models or registry.create_default_models():
        is_pipeline = isinstance(model, compose.Pipeline)
        steps = model.steps.values() if is_pipeline else [model]
        compiled_steps = [step for step in steps if hasattr(step, "_compile")]
        if not compiled_steps and not is_pipeline:
            raise TypeError(f"precompile takes streamfit models, not {model!r}")
        for step in compiled_steps:
            step._compile()
