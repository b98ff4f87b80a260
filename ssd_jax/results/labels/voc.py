"""Pascal VOC: the devkit's folders, and the classes in `dataset_meta.json` for CVAT."""

import json

from lxml import etree
from lxml.builder import E

from ssd_jax.results.labels.base import Labelled, Labels

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocLabels(Labels):
    images = "JPEGImages"

    def begin(self) -> None:
        super().begin()
        json.dump({"labels": self.classes}, self.open("dataset_meta.json"))
        self._list = self.open("ImageSets/Main/default.txt")

    def annotate(self, picture: Labelled) -> None:
        size = E.size(E.width(str(picture.width)), E.height(str(picture.height)), E.depth("3"))
        root = E.annotation(E.folder(self.images), E.filename(picture.file_name), size)
        for index, box in picture.objects:
            corners = E.bndbox(*map(E, _CORNERS, map(str, box)))
            root.append(E.object(E.name(self.classes[index]), E.difficult("0"), corners))
        content = etree.tostring(root, encoding="utf-8", pretty_print=True)
        self.place(f"Annotations/{picture.stem}.xml").write_bytes(content)
        self._list.write(f"{picture.stem}\n")
