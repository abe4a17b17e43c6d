// The copy buttons and the filter form. The pages work without this.
"use strict";

document.addEventListener("click", async ({ target }) => {
  const button = target.closest(".copy");
  if (!button) return;
  const command = button.previousElementSibling;
  const label = button.firstElementChild;
  try {
    await navigator.clipboard.writeText(command.textContent);
    label.textContent = "Copied";
  } catch {
    // The browser may deny the clipboard, but it lets a person copy what is selected.
    getSelection().selectAllChildren(command);
    label.textContent = "Selected";
  }
  setTimeout(() => (label.textContent = "Copy"), 2000);
});

// Leaves the empty fields out of the address.
document.addEventListener("formdata", ({ formData }) => {
  const filled = [...formData].filter(([, value]) => value);
  for (const key of new Set(formData.keys())) formData.delete(key);
  for (const [key, value] of filled) formData.append(key, value);
});

// A page that Back takes from memory still has what was typed to leave it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.reset();
});
