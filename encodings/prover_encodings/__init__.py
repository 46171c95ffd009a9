"""What each operator means: named stages over a few primitives.

Nothing here knows of files, searching or printing.
"""
