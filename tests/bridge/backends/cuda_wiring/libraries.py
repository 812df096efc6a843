"""Builds stand-ins for the NVIDIA libraries that a build of ORT's CUDA provider needs."""

import mmap
import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_name("stand_in.cc")
_PARAMETERS = [f"a{index}" for index in range(16)]  # More than any faked function has. All are integers or pointers.


def build(provider, folder):
    """The driver and `libstand_in.so` go in `folder`, and the others where NVIDIA's wheels would put them."""
    wheel_folder = folder / "nvidia" / "stand_in" / "lib"
    wheel_folder.mkdir(parents=True)
    _run("c++", "-std=c++17", "-O1", "-shared", "-fPIC", SOURCE, "-ldl", "-o", folder / "libstand_in.so")
    faked = set(re.findall(r"\bfake_(\w+)\(", SOURCE.read_text()))
    for library, names in _imports(provider).items():
        source, versions = folder / f"{library}.c", folder / f"{library}.map"
        source.write_text("void stand_in_note(const char*);\n" + "".join(_function(n, n in faked) for n in names))
        versions.write_text(f"{library} {{ global: *; }};")
        place = folder if library.startswith("libcuda.") else wheel_folder
        flags = f"-Wl,-soname,{library},--version-script,{versions}"
        _run("cc", "-shared", "-fPIC", flags, source, "-o", place / library)


def _imports(provider):
    needed = re.findall(r"\[(libcu\w+\.so\.\d+)\]", _run("readelf", "-d", provider))
    imports = {library: set() for library in [*needed, "libcudnn.so.9"]}
    for name, library in re.findall(r" U (_*cu\w+)@?(\S*)", _run("nm", "-D", "-u", provider)):
        imports[library or "libcuda.so.1"].add(name)
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        # Newer providers look cuDNN's functions up by name.
        imports["libcudnn.so.9"].update(name.decode() for name in re.findall(rb"cudnn[A-Z]\w+(?=\0)", content))
    return imports


def _function(name, is_faked):
    parameters = ", ".join(f"long {each}" for each in _PARAMETERS)
    result = f"fake_{name}({', '.join(_PARAMETERS)})" if is_faked else "0"
    return (
        f'long fake_{name}({parameters});\nlong {name}({parameters}) {{ stand_in_note("{name}"); return {result}; }}\n'
    )


def _run(*words):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True).stdout
