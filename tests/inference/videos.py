"""Videos that tests make."""

import av
import numpy as np


def write_video(path, pictures, rate=10, codec="libx264", options=None, edit=None):
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        if edit:
            edit(stream)
        for pixels in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def write_bt2020_video(path, pixels, transfer):
    """Writes BT.709 pixels as ten-bit BT.2020, by the formulas of ITU-R BT.2087, 2100 and 2408."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = (pixels / 255) ** 2.4 @ np.transpose(
        to_bt2020
    )  # 1 is white, which HDR shows at 203 nits
    if transfer == "PQ":
        power = (light * 203 / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    elif transfer == "HLG":
        shown = light * 203 / 1000
        scene = shown * (shown @ [0.2627, 0.6780, 0.0593])[..., None] ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)
    else:
        signal = light ** (1 / 2.4)
    frame = av.VideoFrame.from_ndarray(np.round(signal * 65535).astype(np.uint16), "rgb48le")
    frame = frame.reformat(format="yuv420p10le", dst_colorspace=9, dst_color_range=1)
    with av.open(f"file:{path}", "w") as container:
        display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
        hdr10 = {"x264-params": f"mastering-display={display}"} if transfer == "PQ" else {}
        stream = container.add_stream("libx264", rate=10, options={"crf": "4"} | hdr10)
        stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, frame.format.name
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries = 9, 9
        codec.color_trc = {"PQ": 16, "HLG": 18, "SDR": 14}[transfer]
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def greys(count, size=(32, 48)):
    """Picture n is of the grey 10 n."""
    return [np.full((*size, 3), 10 * n % 250, np.uint8) for n in range(count)]
