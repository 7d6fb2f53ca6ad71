"""Paths of the bundled data: in the repository root, or inside the installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_IS_WHEEL = (_PACKAGE / "presets").is_dir()
PRESET_DIR = _PACKAGE / "presets" if _IS_WHEEL else _PACKAGE.parent / "flags"
PRETRAINED_DIR = (_PACKAGE if _IS_WHEEL else _PACKAGE.parent / "checkpoints") / "pretrained"
