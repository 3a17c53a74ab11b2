"use strict";

const viewer = document.getElementById("viewer");
if (viewer) {
  const image = viewer.querySelector("img");
  const slider = viewer.querySelector("input");
  const slices = new Map();

  // Decoded pictures are kept here, since the browser may not cache them.
  const load = (index) => {
    if (!slices.has(index) && index >= 0 && index <= Number(slider.max)) {
      const picture = Object.assign(new Image(), { src: `${viewer.dataset.folder}${index}.png`, alt: image.alt });
      slices.set(index, picture.decode().then(() => picture, () => { slices.delete(index); }));
    }
    return slices.get(index);
  };

  const show = async (wanted) => {
    slider.value = wanted;
    const index = Number(slider.value);
    const picture = await load(index);
    if (picture && index === Number(slider.value)) {
      viewer.querySelector("img").replaceWith(picture);
      viewer.querySelector("output").textContent = index + 1;
      [1, -1, 2, -2].forEach((step) => load(index + step));
    }
  };

  slider.addEventListener("input", () => show(slider.value));
  viewer.addEventListener("wheel", (event) => {
    event.preventDefault();
    show(Number(slider.value) - Math.sign(event.deltaY));
  }, { passive: false });
  for (const button of document.querySelectorAll("[data-slice]")) {
    button.addEventListener("click", () => show(button.dataset.slice));
  }
}

document.getElementById("copy")?.addEventListener("click", async (event) => {
  const report = document.getElementById("report");
  report.select();
  await navigator.clipboard.writeText(report.value);
  event.target.textContent = "Copied";
});

for (const button of document.querySelectorAll("[data-confirm]")) {
  button.addEventListener("click", (event) => window.confirm(button.dataset.confirm) || event.preventDefault());
}
