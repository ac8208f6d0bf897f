"""The charts, spectrograms and audio previews of the HTML pages."""
