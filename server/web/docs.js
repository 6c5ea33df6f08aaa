// The examples name the address that this page came from.
for (const each of document.querySelectorAll(".address")) each.textContent = new URL(".", location).href.slice(0, -1);
