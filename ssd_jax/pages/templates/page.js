// Every state is already in the page. A control only chooses which elements are visible.
const controls = [...document.querySelectorAll("[data-control]")];
const positions = Object.fromEntries(controls.map((c) => [c.dataset.control, Number(c.value)]));
const parts = [...document.querySelectorAll("[data-when]")].map((element) => ({
  element,
  terms: element.dataset.when.split(",").map((term) => term.split(" ")),
}));

function update() {
  for (const { element, terms } of parts) {
    const shown = terms.every(([name, start, stop]) => +start <= positions[name] && positions[name] < +stop);
    element.toggleAttribute("hidden", !shown);
  }
  for (const control of controls) {
    control.value = positions[control.dataset.control];
    const output = control.parentElement.querySelector("output");
    if (output) control.setAttribute("aria-valuetext", output.innerText);
  }
  layOut();
}

for (const control of controls) {
  control.addEventListener("input", () => {
    // Parts further up may change their height, and the control should stay under the finger.
    const top = control.getBoundingClientRect().top;
    positions[control.dataset.control] = Number(control.value);
    update();
    window.scrollBy(0, control.getBoundingClientRect().top - top);
  });
}
update();
