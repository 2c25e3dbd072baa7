"""Builds `tank.c` into real FMUs."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import fmpy
import pytest

SOURCE, HEADERS = Path(__file__).with_name("tank.c"), Path(fmpy.__file__).with_name("c-code")
# In the order of their references: the name, the types in FMI 2 and 3, the role and the values.
VARIABLES = [
    ("valve", "Real", "Float64", 'causality="input"', 'start="0" min="0" max="1"'),
    ("inflow", "Real", "Float64", 'causality="input"', 'start="1"'),
    ("tank.area", "Real", "Float64", 'causality="parameter" variability="fixed"', 'start="2"'),
    ("tank.level", "Real", "Float64", 'causality="output" initial="exact"', 'start="5"'),
    ("outflow", "Real", "Float64", 'causality="output"', ""),
    ("pumps", "Integer", "Int32", 'causality="input" variability="discrete"', 'start="1"'),
    ("is_shut", "Boolean", "Boolean", 'causality="input" variability="discrete"', 'start="false"'),
    ("name_length", "Integer", "Int32", 'causality="output" variability="discrete"', ""),
    ("name", "String", "String", 'causality="parameter" variability="fixed"', ""),
]
LEAKS = (
    '<Float64 name="leaks" valueReference="9" causality="input" start="0 0">'
    '<Dimension start="2"/></Float64>'
)


def description(version, once):
    variables = "".join(
        f'<ScalarVariable name="{name}" valueReference="{number}" {role}><{old} {values}/>'
        "</ScalarVariable>"
        if version == 2
        else f'<{new} name="{name}" valueReference="{number}" {role} {values}/>'
        for number, (name, old, new, role, values) in enumerate(VARIABLES)
    )
    token, arrays = ("guid", "") if version == 2 else ("instantiationToken", LEAKS)
    return (
        f'<fmiModelDescription fmiVersion="{version}.0" modelName="tank" {token}="1">'
        f'<CoSimulation modelIdentifier="tank" canBeInstantiatedOnlyOncePerProcess="{once:d}"/>'
        f"<ModelVariables>{variables}{arrays}</ModelVariables><ModelStructure/>"
        "</fmiModelDescription>"
    )


def build_tank(folder, version, once=False):
    if not (compiler := shutil.which("cc")):
        pytest.skip("There is no C compiler.")
    # An FMU exports every function of the standard. Those that the tank lacks do nothing.
    header = (HEADERS / f"fmi{version}Functions.h").read_text()
    names = re.findall(r"FMI\d_Export +\w+ +(\w+);", header)
    stubs = "".join(f"__attribute__((weak)) int {x}(void) {{ return 0; }}\n" for x in names)
    (folder / "stubs.c").write_text(stubs)
    library = folder / f"tank{fmpy.sharedLibraryExtension}"
    flags = ["-shared", "-fPIC", f"-DVERSION={version}", f"-DONCE={once:d}", f"-I{HEADERS}"]
    subprocess.run([compiler, *flags, SOURCE, folder / "stubs.c", "-o", library], check=True)
    with zipfile.ZipFile(folder / "tank.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", description(version, once))
        platform = fmpy.platform if version == 2 else fmpy.platform_tuple
        archive.write(library, f"binaries/{platform}/{library.name}")
    return folder / "tank.fmu"
