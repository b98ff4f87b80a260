// Runs a file from `ssd-jax export RUN --out=detector.onnx` with onnxruntime-web.
// The file resizes, decodes and suppresses, so this module only hands it the image's pixels.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import "./node_modules/protobufjs/dist/minimal/protobuf.min.js"; // defines `protobuf`

/** Returns a detector, from the bytes of an ONNX file. */
export async function loadDetector(bytes) {
  const session = await ort.InferenceSession.create(bytes);
  const metadata = readMetadata(bytes);
  if (!metadata.classes || metadata.tones || session.inputNames[0] !== "image") {
    await session.release();
    throw new Error(
      metadata.tones
        ? "Its run takes images of more than 8 bits, which this page cannot read."
        : "This page needs a file from ssd-jax export, without --fixed, --raw or --batch.",
    );
  }
  return {
    session,
    classes: JSON.parse(metadata.classes),
    threshold: JSON.parse(metadata.threshold),
    sameObject: JSON.parse(metadata.same_object ?? "1"), // no IoU exceeds 1
  };
}

/** Returns an image file's `ImageData` as `predict` reads it: upright, and laid over white. */
export async function readImage(file) {
  // The browser applies the EXIF orientation. Training ignores colour profiles, so it must too.
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  return context.getImageData(0, 0, width, height);
}

/** Returns the detections that `predict` shows, best first, with boxes in the image's pixels. */
export async function detect({ session, classes, threshold, sameObject }, { data, width, height }) {
  const rgb = new Uint8Array(height * width * 3);
  for (let pixel = 0; pixel < height * width; pixel++) {
    for (let channel = 0; channel < 3; channel++) {
      rgb[3 * pixel + channel] = data[4 * pixel + channel];
    }
  }
  const image = new ort.Tensor("uint8", rgb, [height, width, 3]);
  const { boxes, scores, labels } = await session.run({ image });

  const shown = [];
  for (const [row, score] of scores.data.entries()) {
    if (score < threshold) break;
    const box = [...boxes.data.subarray(4 * row, 4 * row + 4)];
    const label = Number(labels.data[row]);
    const hidden = shown.some((kept) => kept.label !== label && iou(kept.box, box) > sameObject);
    if (!hidden) shown.push({ box, score, label, name: classes[label - 1] });
  }
  return shown;
}

/** Returns the intersection over union of two boxes. */
function iou(a, b) {
  const area = ([xmin, ymin, xmax, ymax]) => Math.max(xmax - xmin, 0) * Math.max(ymax - ymin, 0);
  const shared = area(a.map((side, index) => (index < 2 ? Math.max : Math.min)(side, b[index])));
  return shared / (area(a) + area(b) - shared);
}

/** Returns an ONNX file's metadata by key, which onnxruntime-web has no call for. */
function readMetadata(bytes) {
  const METADATA_PROPS = 14, KEY = 1, VALUE = 2; // the fields' numbers in onnx.proto
  const text = (entry, number) => new TextDecoder().decode(fields(entry, number)[0]);
  return Object.fromEntries(
    fields(bytes, METADATA_PROPS).map((entry) => [text(entry, KEY), text(entry, VALUE)]),
  );
}

/** Returns the bytes of each field that has this number in a protobuf message. */
function fields(message, number) {
  const reader = protobuf.Reader.create(message);
  const found = [];
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (tag >>> 3 === number) found.push(reader.bytes());
    else reader.skipType(tag & 7);
  }
  return found;
}
