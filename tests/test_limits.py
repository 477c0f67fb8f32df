"""Inputs that ask for too much are refused before the memory is taken."""

import gzip
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import noise, python, rewrite, write_png, write_task
from numpy.lib import format as npy
from tables import rings
from test_own_pictures import scan

import oneshotfl

UNDER_A_CAP = """
import json, resource, sys
import openpyxl, pyarrow.parquet, pydicom, torch
import oneshotfl
from oneshotfl import check, inspect, predict, train
torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_DATA, (used() + 500 * 2**20,) * 2)
for call in json.loads(sys.argv[1]):
    try:
        print(eval(call))
    except oneshotfl.OneShotError as error:
        print(error.cause)
""".replace("used()", "int(open('/proc/self/statm').read().split()[5]) * resource.getpagesize()")


def zeros_in(archive, name, megabytes, start=b""):
    with archive.open(name, "w") as stream:
        if isinstance(start, dict):
            npy.write_array_header_1_0(stream, start)
        for _ in range(megabytes):
            stream.write(bytes(10**6))


def packed(name):
    return zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_every_limit_refuses_under_a_memory_cap(federation):
    model = federation("ridge").model
    write_png("large.png", 13_000, 8, b"")
    write_png("vast.png", 200_000, 8, b"")
    scan("vast.dcm", 0, Rows=60_000, Columns=60_000)
    with packed("vast.npz") as archive:
        zeros_in(
            archive,
            "x.npy",
            225,
            {"descr": "|u1", "fortran_order": False, "shape": (1, 15_000, 15_000)},
        )
    with packed("vast.xlsx") as archive:
        zeros_in(archive, "xl/sharedStrings.xml", 1001)
    Path("wide.csv").write_text("a," * 2_000_000 + "label\n")
    row = b"," * 99 + b"\n"
    for stream in (Path("vast.csv").open("wb"), gzip.open("vast.csv.gz", "wb", 1)):  # noqa: SIM115
        with stream:
            stream.writelines([row * 10_000] * 201)
    with gzip.open("long.csv.gz", "wb", 1) as stream:
        stream.writelines([b"a" * 10**6] * 1001)
    Path("ragged.csv").write_text("east,north,shift," + ",".join(["x"] * 19_990) + "\n1" * 20_000)
    book = openpyxl.Workbook(write_only=True)
    page = book.create_sheet()
    for cells in (["east", "north", "shift", *range(16_000)], *[[1]] * 13_000):
        page.append(cells)
    book.save("sparse.xlsx")
    nothing = pyarrow.nulls(20_000_000)
    pyarrow.parquet.write_table(
        pyarrow.table({f"c{n}": nothing for n in range(11)}), "vast.parquet"
    )
    np.savez("classes.npz", x=noise(10_001), y=np.arange(10_001))
    write_task("# " + "a" * 5_000_000, "long.toml")
    write_task("classes = " + "[" * 100_000, "deep.toml")
    write_task("embeddings = 1000000000", "features.toml")
    with Path("header").open("wb") as stream:
        stream.write((90_000_000).to_bytes(8, "little") + b"{")
        stream.truncate(90_000_008)
    task = oneshotfl.init(rings(30), "task.toml", method="fedov", epochs=1)
    vote = oneshotfl.combine(oneshotfl.train(rings(30), "site", task=task, exact=True), "vote")

    def many_wide_networks(card, _):
        member = json.dumps(card["details"]["members"][0])
        card["details"]["members"] = [json.loads(member) for _ in range(300)]
        card["sources"] *= 300
        for index, one in enumerate(card["details"]["members"]):
            one["voter"]["architecture"] |= {"inputs": 65_000 + index, "outputs": 2**20}

    rewrite(vote.path, "networks", many_wide_networks, fresh_digest=True)
    rewrite(
        model, "features", lambda card, _: card["details"].update(features=10**9), fresh_digest=True
    )
    rewrite(
        model,
        "names",
        lambda card, _: card.update(classes=list(map(str, range(10**5)))),
        fresh_digest=True,
    )
    expected = {
        f"predict({str(model)!r}, 'large.png')": "169,000,000 pixels, and the limit is 150,000,000",
        f"predict({str(model)!r}, 'vast.png')": "more than 150,000,000 pixels",
        f"predict({str(model)!r}, 'vast.dcm')": "3,600,000,000 pixels",
        f"predict({str(model)!r}, 'vast.npz')": "225,000,000 pixels",
        "predict('vote', 'vast.xlsx')": "bytes when unpacked",
        "predict('vote', 'wide.csv')": "2,000,000 columns",
        "predict('vote', 'vast.csv')": "cells or more",
        "predict('vote', 'vast.csv.gz')": "cells or more",
        "predict('vote', 'long.csv.gz')": "bytes or more when unpacked",
        "predict('vote', 'ragged.csv')": "cells or more",
        "predict('vote', 'sparse.xlsx')": "cells or more",
        "predict('vote', 'vast.parquet')": "220,000,000 cells",
        "train('classes.npz', 'out')": "10,001 classes",
        "train('classes.npz', 'out', task='long.toml')": "5,000,002 bytes",
        "train('classes.npz', 'out', task='deep.toml')": "not valid TOML",
        "train('classes.npz', 'out', task='features.toml')": "16384",
        "inspect('header')": "90,000,000 bytes in its header",
        "inspect('networks')": "is not what its card describes",
        "inspect('features')": "16384",
        "inspect('names')": "at most 10000",
    }
    ran = python("-c", UNDER_A_CAP, json.dumps(list(expected)), timeout=120)
    assert ran.returncode == 0, ran.stderr
    for cause, line in zip(expected.values(), ran.stdout.splitlines(), strict=True):
        assert cause in line
