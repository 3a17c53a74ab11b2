// The line at the foot of the window that says what the visitor must know now.

const area = document.getElementById("alerts");

/** Shows one alert for each `topic`. `action` is an optional button: { label, run }. */
export function showAlert(topic, text, action = null) {
  if (find(topic)?.firstChild.textContent === text) return;
  clearAlert(topic);
  const alert = document.createElement("p");
  alert.className = "warning";
  alert.role = "alert";
  alert.dataset.topic = topic;
  alert.append(text);
  if (action) {
    const button = document.createElement("button");
    button.textContent = action.label;
    button.addEventListener("click", action.run);
    alert.append(" ", button);
  }
  area.append(alert);
}

export function clearAlert(topic) {
  find(topic)?.remove();
}

export function dismissAction(topic) {
  return { label: "OK", run: () => clearAlert(topic) };
}

export function reloadAction(label) {
  return { label, run: () => location.reload() };
}

/** Says why a poll failed. */
export function showLostContact(error) {
  if (error.mayPass) showAlert("contact", `${error.message} This page may be out of date.`);
  else showAlert("contact", error.message, reloadAction(error.status === 401 ? "Sign in" : "Reload"));
}

function find(topic) {
  return area.querySelector(`[data-topic="${topic}"]`);
}
