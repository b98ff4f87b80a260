"""YOLO: `images/` and `labels/`, with `data.yaml` and, for Label Studio, `classes.txt`."""

import yaml

from ssd_jax.results.labels.base import Labelled, Labels


class YoloLabels(Labels):
    def begin(self) -> None:
        super().begin()
        declaration = {"train": self.images, "names": dict(enumerate(self.classes))}
        yaml.safe_dump(declaration, self.open("data.yaml"), allow_unicode=True, sort_keys=False)
        self.open("classes.txt").writelines(f"{name}\n" for name in self.classes)

    def annotate(self, picture: Labelled) -> None:
        lines, size = [], (picture.width, picture.height) * 2
        for index, (left, top, right, bottom) in picture.objects:
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            fractions = (f"{value / side:.8f}" for value, side in zip(box, size, strict=True))
            lines.append(f"{index} {' '.join(fractions)}\n")
        self.place(f"labels/{picture.stem}.txt").write_text("".join(lines), newline="")
