"""Playback of a policy: window, video and saliency."""
