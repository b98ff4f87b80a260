"""Result files: the VOC devkit's, and COCO JSON."""
