"""pycocotools as the judge."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

FIGURES = ["ap", "ap_50", "ap_75", "ap_small", "ap_medium", "ap_large"]
FIGURES += ["ar_1", "ar_10", "ar_100", "ar_small", "ar_medium", "ar_large"]


def pycocotools_figures(truth, results):
    """The twelve summary figures, and the AP of each class by name."""
    coco = COCO()
    coco.dataset = {"info": {}, **truth}
    coco.createIndex()
    evaluator = COCOeval(coco, coco.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    summary = [None if figure < 0 else figure for figure in evaluator.stats]
    by_class = np.mean(evaluator.eval["precision"][..., 0, -1], axis=(0, 1))
    names = [coco.cats[number]["name"] for number in evaluator.params.catIds]
    aps = {name: None if ap < 0 else ap for name, ap in zip(names, by_class, strict=True)}
    return dict(zip(FIGURES, summary, strict=True)), aps
