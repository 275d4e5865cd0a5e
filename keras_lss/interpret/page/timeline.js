// The slider, the counts beside it, and play.

const SPEEDS = [1, 2, 5, 10, 25, 100]; // Iterations a second.
const TICKS_A_SECOND = 25; // Faster play skips rows.
const LONGEST_PLAY_SECONDS = 30; // At the speed that the page opens with.

let player = null;

function showTimeline() {
  const { row } = state;
  const outcome = trace.converged ? ", converged" : ", not converged";
  const summary = `Iteration ${row} of ${trace.iterations}${row === trace.iterations ? outcome : ""}`;
  byId("slider").value = row;
  byId("summary").textContent = summary;
  for (const key of byId("legend").children) {
    key.firstChild.textContent = nodes.filter((node) => key.classList.contains(node.status[row])).length;
  }
}

function follow(since) {
  if (byId("follow").checked) reveal(state.row ? activeNodes(state.row, since) : [drawingOrder[0]]);
}

// A move by hand. Someone who has selected a node is watching it, so the view then stays.
function stepTo(row) {
  setPlaying(false);
  goTo(row);
  if (!state.selected) follow();
}

function setPlaying(on) {
  const speed = Number(byId("speed").value);
  const stride = Math.ceil(speed / TICKS_A_SECOND);
  const tick = () => {
    const since = state.row;
    goTo(since + stride);
    follow(since);
    if (state.row < trace.iterations) return;
    setPlaying(false);
    rememberPlace();
  };
  clearInterval(player);
  player = on ? setInterval(tick, (1000 * stride) / speed) : null;
  byId("play").textContent = on ? "Pause" : "Play";
  byId("status").setAttribute("aria-live", on ? "off" : "polite");
}

function togglePlay() {
  if (!player && state.row === trace.iterations) {
    goTo(0);
    follow();
  }
  setPlaying(!player);
}

function buildTimeline() {
  for (const speed of SPEEDS) add(byId("speed"), "option", { value: speed }, `${speed} / s`);
  const briskEnough = (speed) => speed > 1 && trace.iterations / speed <= LONGEST_PLAY_SECONDS;
  byId("speed").value = SPEEDS.find(briskEnough) ?? SPEEDS.at(-1);
  byId("speed").addEventListener("change", () => setPlaying(player !== null));
  byId("slider").max = trace.iterations;
  byId("slider").addEventListener("input", () => stepTo(Number(byId("slider").value)));
  byId("previous").addEventListener("click", () => stepTo(state.row - 1));
  byId("next").addEventListener("click", () => stepTo(state.row + 1));
  byId("play").addEventListener("click", togglePlay);
}
