"""Tables in text files, as people save them. The benchmark reads its own with these too."""
