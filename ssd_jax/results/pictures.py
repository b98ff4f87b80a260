"""Each picture with its boxes drawn, and each video as a video."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ssd_jax.drawing.boxes import draw_prediction
from ssd_jax.inference.sources import is_video
from ssd_jax.results.jpeg import save_signed
from ssd_jax.results.output import Output, Result
from ssd_jax.results.video import VideoFile, to_video_frame

if TYPE_CHECKING:
    from av import VideoFrame


class Pictures(Output):
    kind = "pictures"

    _video: VideoFile | None = None
    _video_name = ""

    def claims(self) -> Iterator[str]:
        for path, names in self.job.names.items():
            yield f"{names.nested}.{'mp4' if path is None or is_video(path) else 'jpg'}"

    def prepare(self, result: Result) -> "VideoFrame | None":
        picture = draw_prediction(result.frame.pixels, result.prediction)
        if result.frame.rate:
            return to_video_frame(picture)
        save_signed(picture, self.place(f"{result.name}.jpg"))
        return None

    def add(self, result: Result, prepared: "VideoFrame | None") -> None:
        if prepared is None or not result.frame.rate:
            return
        if not self._video or self._video_name != result.names.nested:
            self.finish()
            self._video_name = result.names.nested
            path, rate = self.place(f"{self._video_name}.mp4"), result.frame.rate / self.job.every
            self._video = VideoFile(path, rate, prepared.width, prepared.height)
            self.resources.callback(self._video.close)
        self._video.add(prepared, result.frame.time or 0)

    def finish(self) -> None:
        if self._video:
            self._video.finish()
        self.resources.close()
