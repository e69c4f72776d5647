// A library that is only ever loaded and unloaded.
