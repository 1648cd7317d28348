"""What subjects heard: word timings, the story's text, and the user's own features."""
