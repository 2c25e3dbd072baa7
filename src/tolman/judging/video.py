"""An evaluation's episodes as a video, with no window."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tolman.envs.pools.pool import Observations
from tolman.envs.source import EnvSource
from tolman.runtime.errors import TolmanError, import_extra
from tolman.runtime.io.files import replacing
from tolman.runtime.io.kinds import marked, require_replaceable
from tolman.runtime.model.network import Proposal

_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1"
_FORMATS = {
    ".mp4": ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"],
    ".gif": ["-vf", _PALETTE, "-gifflags", "0"],  # Its own differencing assumes one palette.
}
_VIDEO = marked("a video that FFmpeg made", rb"\AGIF89a|Lavf")


class VideoWriter:
    """It draws the source's first environment, the only one of an evaluation that renders."""

    def __init__(self, source: EnvSource, file: Path) -> None:
        if (suffix := file.suffix.lower()) not in _FORMATS:
            raise TolmanError(f"Cannot write a video to {file}. End its name in .mp4 or .gif.")
        require_replaceable(file.expanduser(), _VIDEO)
        self._program = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
        self._source, self._file, self._suffix = source, file.expanduser(), suffix
        self._stack = ExitStack()
        self._encoder: Any = None

    def watch(self, seen: Observations, proposal: Proposal, playing: np.ndarray) -> None:
        frame = self._render()
        self._encoder = self._encoder or self._begin(*frame.shape[:2])
        with suppress(BrokenPipeError):  # `finish` reports it.
            self._encoder.stdin.write(frame)

    def next_round(self) -> None:
        pass

    def finish(self) -> None:
        self._encoder.communicate()
        if self._encoder.returncode:
            raise TolmanError(f"FFmpeg could not make {self._file}. Its reason is above.")
        with self._draft.open("rb") as draft, replacing(self._file) as file:
            shutil.copyfileobj(draft, file)

    def close(self) -> None:
        self._stack.close()

    def _render(self) -> np.ndarray:
        try:
            frame = self._source.stock.first.render()
        except (AttributeError, NotImplementedError):
            frame = None
        except Exception as error:
            if "OpenGL" not in str(error):
                raise
            raise TolmanError(
                f"{self._source.name} found no display to draw with. For MuJoCo, set the variable "
                "MUJOCO_GL to egl, or to osmesa after installing that library."
            ) from None
        frame = frame[0] if isinstance(frame, tuple) else frame  # A vector environment's.
        if np.ndim(frame) != 3 or np.shape(frame)[2] < 3:
            raise TolmanError(
                f"{self._source.name} gave no picture. With render_mode='rgb_array', its render() "
                "must return a [height, width, 3] array of bytes."
            )
        return np.ascontiguousarray(np.asarray(frame)[..., :3], np.uint8)

    def _begin(self, height: int, width: int) -> "subprocess.Popen[bytes]":
        """The package's own writer forks, which is unsafe beside JAX's threads."""
        scratch = self._stack.enter_context(tempfile.TemporaryDirectory())
        self._draft = Path(scratch, f"video{self._suffix}")
        rate = self._source.stock.first.metadata.get("render_fps") or 30
        given = f"-v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {float(rate)} -i -"
        command = [self._program, *given.split(), *_FORMATS[self._suffix], self._draft]
        return self._stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
