"""Text as people type it: its words, and the value among a sentence's marks."""
