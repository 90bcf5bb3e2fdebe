"""Stop at import on a version of Bambi that would ignore this package's hooks without an error."""

import bambi as bmb
import bambi.backend

SUPPORTED_RELEASE = "0.22"


def validate_bambi_version() -> None:
    """Raise ImportError unless Bambi is a supported release."""
    # Development builds of the rewritten backend carry the last release's number.
    has_supported_backend = hasattr(getattr(bambi.backend, "PyMCModel", None), "INVLINKS")
    if not (bmb.__version__.startswith(f"{SUPPORTED_RELEASE}.") and has_supported_backend):
        raise ImportError(
            f"bambi-circmix needs a release of Bambi {SUPPORTED_RELEASE}, but Bambi "
            f"{bmb.__version__} is installed. Run: pip install 'bambi=={SUPPORTED_RELEASE}.*'"
        )


validate_bambi_version()
