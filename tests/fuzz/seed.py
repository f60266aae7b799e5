"""Write seeds, dictionaries and the list of methods. Usage: seed.py FOLDER TARGET..."""

import importlib
import re
import shutil
import sys
from pathlib import Path

from seeds.notation import METHODS, SEPARATOR, as_bytes


def main():
    folder = Path(sys.argv[1])
    shutil.rmtree(folder, ignore_errors=True)
    for target in sys.argv[2:]:
        module = importlib.import_module(f"seeds.{target}")
        (folder / target).mkdir(parents=True)
        for name, seed in module.seeds():
            with open(folder / target / re.sub(r"[^\w.]+", "-", name), "xb") as file:
                file.write(as_bytes(seed))
        words = sorted({as_bytes(word)[:64] for word in (SEPARATOR, *module.WORDS)})
        lines = ('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words)
        (folder / f"{target}.dict").write_text("".join(lines))
    methods = ", ".join(f"&rpc_method_{method.ident}" for method in METHODS)
    (folder / "methods.h").write_text(f"#define FUZZ_METHODS {methods}\n")


if __name__ == "__main__":
    main()
