"""Device files: data sheets, boards and their quantities."""
