"""Readers and writers of caption tables: CSV, Excel, JSON, Kaldi tables and subtitles."""
