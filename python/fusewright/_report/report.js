// Lets a picture that is larger than its frame be zoomed and dragged. The page reads well without this.
for (const figure of document.querySelectorAll("figure")) {
  const frame = figure.querySelector(".picture");
  const picture = frame.querySelector("svg");
  const { width, height } = picture.viewBox.baseVal;
  const fitting = () => Math.min(1, frame.clientWidth / width, (0.86 * innerHeight) / height);
  if (fitting() === 1) continue;

  let scale = 1;
  const zoom = (next, x = frame.clientWidth / 2, y = frame.clientHeight / 2) => {
    next = Math.min(Math.max(next, fitting()), 2);
    const left = ((frame.scrollLeft + x) * next) / scale - x;
    const top = ((frame.scrollTop + y) * next) / scale - y;
    scale = next;
    picture.setAttribute("width", Math.floor(width * scale));
    frame.scrollTo(left, top);
  };
  const zoomAt = (event, next) => {
    const corner = frame.getBoundingClientRect();
    event.preventDefault();
    zoom(next, event.clientX - corner.left, event.clientY - corner.top);
  };

  const buttons = figure.querySelector(".zoom");
  buttons.hidden = false;
  buttons.addEventListener("click", ({ target }) => {
    zoom({ in: scale * 1.5, out: scale / 1.5, fit: 0, full: 1 }[target.dataset.zoom] ?? scale);
  });
  frame.classList.add("movable");
  frame.addEventListener("dblclick", (event) => zoomAt(event, scale < 1 ? 1 : 0));
  frame.addEventListener("wheel", (event) => event.ctrlKey && zoomAt(event, scale * 0.997 ** event.deltaY));
  frame.addEventListener("pointermove", (event) => {
    if (event.buttons === 1 && event.target !== frame) frame.scrollBy(-event.movementX, -event.movementY);
  });
  zoom(0);
}
