"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

File = Annotated[Path, Argument(help="A 3D file, or a released .pack.npz.", show_default=False)]
ModelName = Annotated[
    str | None, Option("--model", help="general, bundled, a folder or a hub id. [default: general]")
]
GeneralModel = Annotated[str | None, Option("--model", help="general, or a folder taught from it.")]
EndpointUrl = Annotated[
    str | None,
    Option("--endpoint", help="Let an OpenAI-compatible server answer: http://localhost:11434/v1."),
]
EndpointModel = Annotated[str | None, Option(help="The model's name on that server.")]
EndpointKey = Annotated[
    str | None, Option("--endpoint-key-variable", help="The environment variable that holds its key.")
]
EndpointImages = Annotated[bool, Option("--endpoint-images", help="Also send it pictures of the object.")]
PaperModel = Annotated[str | None, Option("--model", help="A folder or hub id. [default: bundled]")]
Finder = Annotated[
    str | None,
    Option(help="views, for masks of any part with any model; or points. [default: the model's own]"),
]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best present]")]
Dtype = Annotated[str | None, Option(help="float32, bfloat16 or float16. [default: the fastest that fits]")]
Quantize = Annotated[
    str | None, Option(help="int8 or int4: less memory, at a cost in accuracy. [default: neither]")
]
Engine = Annotated[
    str | None,
    Option(help="torch or llamacpp. [default: torch; with --quantize, the faster]"),
]
GroupPatches = Annotated[bool, Option("--group-patches", help="For the paper's grouping-only checkpoint.")]
Up = Annotated[
    str | None, Option(help="x, y, z, -x, -y, -z, or a vector such as 0,1,0.2. [default: the file's own]")
]
Columns = Annotated[
    str | None, Option(help="A text cloud's x,y,z and perhaps r,g,b, by name or by number from 1: 2,3,4.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Out = Annotated[
    list[Path] | None, Option("--out", help="Save as .png, .glb, .obj, .stl, .ply or .json. May be repeated.")
]
Separate = Annotated[bool, Option("--separate", help="Save each part as a file of its own.")]
Only = Annotated[bool, Option("--only", help="Save only the parts, without the rest of the object.")]
Upright = Annotated[bool, Option("--upright", help="Turn it to +Y up in GLB and OBJ, and +Z up in STL.")]
Cap = Annotated[bool, Option("--cap", help="Close the openings that cutting leaves.")]
Instances = Annotated[bool, Option("--instances", help="Split each part into its separate pieces.")]
Formats = Annotated[
    list[str] | None,
    Option("--format", help="What an --out folder gets: glb, png, obj, ... May be repeated. [default: glb]"),
]
MaxNewTokens = Annotated[int, Option(help="The longest answer.")]
Temperature = Annotated[float, Option(help="0 is greedy; above that, answers are sampled.")]
Seed = Annotated[int, Option(help="Makes sampling repeatable.")]
K = Annotated[int | None, Option("--k", help="The number of regions. [default: the model's]")]
Recipe = Annotated[str | None, Option("--partition", help="released or paper. [default: the model's]")]
