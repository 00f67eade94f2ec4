"""Labelled shapes built from boxes and rods. The real ones include few that are plain or low in detail."""
