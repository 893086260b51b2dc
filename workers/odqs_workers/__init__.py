"""Ray actors, and the engines that they host."""
