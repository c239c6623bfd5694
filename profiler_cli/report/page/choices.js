// A menu that shows one of the panels beside it.
"use strict";

for (const menu of document.querySelectorAll(".choice > select")) {
  menu.addEventListener("change", () => {
    menu.parentElement.querySelectorAll(":scope > div").forEach((panel, place) => {
      panel.hidden = place !== menu.selectedIndex;
    });
  });
}
