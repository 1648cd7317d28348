"""Training text: read, cleaned, split by document, tokenised and packed."""
