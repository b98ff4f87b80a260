// Draws and lists the detections whenever the user chooses an ONNX file or an image.

import { detect, loadDetector, readImage } from "./detector.js";

const find = (selector) => document.querySelector(selector);
const say = (text) => (find("#message").textContent = text);

let loaded = null; // the last ONNX file that opened, and its detector

/** Runs the chosen ONNX file on the chosen image, or says which of them is at fault. */
async function update() {
  const [modelFile] = find("#model").files;
  const [imageFile] = find("#image").files;
  find("#result").hidden = true;
  if (!modelFile || !imageFile) {
    return say("Choose an ONNX file and an image. Both stay on this computer.");
  }
  say("Detecting…");
  let fileInUse = modelFile;
  try {
    if (loaded?.file !== modelFile) {
      const detector = await loadDetector(new Uint8Array(await modelFile.arrayBuffer()));
      await loaded?.detector.session.release();
      loaded = { file: modelFile, detector };
    }
    fileInUse = imageFile;
    const image = await readImage(imageFile);
    const detections = await detect(loaded.detector, image);
    draw(image, detections);
    list(detections);
    find("#result").hidden = false;
    say(`Objects in ${imageFile.name}: ${detections.length}`);
  } catch (error) {
    say(`${fileInUse.name} cannot be used. ${error.message ?? error}`);
  }
}

/** Draws the image and its labelled boxes, with the best box on top. */
function draw(image, detections) {
  const canvas = Object.assign(find("canvas"), { width: image.width, height: image.height });
  const context = canvas.getContext("2d");
  const textHeight = Math.max(12, Math.max(image.width, image.height) / 50);
  context.putImageData(image, 0, 0);
  context.font = `${textHeight}px system-ui, sans-serif`;
  context.textBaseline = "top";
  context.lineWidth = textHeight / 6;
  for (const { box: [xmin, ymin, xmax, ymax], score, label, name } of detections.toReversed()) {
    const text = `${name} ${score.toFixed(2)}`;
    const textWidth = context.measureText(text).width;
    const left = Math.min(xmin, image.width - textWidth);
    const top = Math.max(ymin - textHeight, 0);
    context.strokeStyle = context.fillStyle = `hsl(${137.5 * label} 90% 28%)`; // the golden angle
    context.strokeRect(xmin, ymin, xmax - xmin, ymax - ymin);
    context.fillRect(left, top, textWidth, textHeight);
    context.fillStyle = "white";
    context.fillText(text, left, top);
  }
}

/** Fills the table with a row for each detection. */
function list(detections) {
  find("tbody").replaceChildren();
  for (const { box, score, name } of detections) {
    const row = find("tbody").insertRow();
    for (const text of [name, score.toFixed(3), ...box.map((side) => side.toFixed(1))]) {
      row.insertCell().textContent = text;
    }
  }
}

// Each update waits for the one before, so that the last choice is the one that stays on show.
let updates = update();
find("form").addEventListener("change", () => (updates = updates.then(update)));
