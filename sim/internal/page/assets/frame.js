// Runs in Porcupine's frame, to open it at the first operation that it could not place.
document.querySelector('#jump-link').dispatchEvent(new Event('click'));
// That also selects it, which would keep the other boxes from showing their states.
document.querySelector('.bg').dispatchEvent(new Event('click'));
