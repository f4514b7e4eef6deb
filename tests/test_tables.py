"""Tables as people save them give the clean numbers, or a message with the line."""

import h5py
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import WORLD

import feinv

CLEAN = [[0.5, 1200], [1.5, -0.25], [2.5, 3e-5]]


def read(folder, text, *arguments, encoding="utf-8", **options):
    if WORLD.rank == 0:
        (folder / "data.csv").write_bytes(text.encode(encoding))
    return feinv.read_table(folder / "data.csv", *arguments, **options)


@pytest.mark.parametrize(
    "text",
    [
        "time,signal\n0.5,1200\n1.5,-0.25\n2.5,3e-5",
        "\ufeffTIME;Signal\r\n0,5;1200\r\n1,5;-0,25\r\n;\r\n2,5;3E-05\r\n;\r\n",
        "Run 7\nUser:\tA\nGain:\t20\n\ntime\tsignal\n0.5\t1200\n1.5\t−0.25\n\n2.5\t3D-05\nEnd\n",
        "# time (s)  signal [V]\n  0.5   1200\n  1.5  -0.25\n# paused\n  2.5   3e-5\n",
        '"signal","id","time"\r"1200","a, b","0,5"\r"-0,25","c","1,5"\r"0,00003","d","2,5"\r',
        "Title,,\ntime,signal,\ns,-,\n0.5,1200,\n1.5,-0.25,\n2.5,3e-5,\nTotal,1199.75,\n",
        ",time,signal\n0,0.5,1200\n1,1.5,-0.25\n,time,signal\n2,2.5,3e-5\n",
        "time signal note\n0.5 1200\n1.5 -0.25 odd\n2.5 3e-5\n",
        "date,time,signal\n2024-01-02,0.5,1200\n2024-01-03,1.5,-0.25\n2024-01-04,2.5,3e-5\n",
    ],
)
def test_ways_of_saving_one_table(tmp_path, text):
    table = read(tmp_path, text, ["time", "signal"])
    assert (table.values.tolist(), table.missing) == (CLEAN, 0)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(tmp_path, encoding):
    text = "Tiefe (m)\tTemperatur (°C)\n" + "".join(f"{a}\t{b}\n" for a, b in CLEAN)
    table = read(tmp_path, text, encoding=encoding)
    assert (table.values.tolist(), table.names[1]) == (CLEAN, "Temperatur (°C)")


@given(
    arrays(float, st.tuples(st.integers(1, 5), st.integers(2, 4)), elements=st.floats(-1e30, 1e30)),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("  ", "."), (" | ", ".")]),
    st.sampled_from(["", "A title\n\n", "# a comment, with 1 number\n"]),
)
def test_numbers_come_back_to_the_last_bit(tmp_path, values, marks, title):
    rows = (marks[0].join(repr(v).replace(".", marks[1]) for v in row) for row in values.tolist())
    np.testing.assert_array_equal(read(tmp_path, title + "\n".join(rows)), values)


@pytest.mark.ranks(2)
def test_missing_readings_are_left_out_and_counted(shared_tmp):
    text = "id,a,b\np,,7\nq,1,\nr,NaN,8\ns,-999,9\nt,2,n/a\nu,,\n"
    table = read(shared_tmp, text, "a", missing=-999)
    assert (table["a"].tolist(), table.missing) == ([1, 2], 4)
    assert table.kept.tolist() == [False, True, False, False, True, False]
    assert np.isnan(read(shared_tmp, text, keep_missing=True).values).sum() == 6


@pytest.mark.ranks(2)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,y\n1,2\n\n2,3x\n3,4\n", "line 4: '3x' is not a number"),
        ("t,y\nabc,2\n2,3\n3,4\n", "line 2: 'abc'"),
        ("t,y\n1,2\n2,3\nabc,4\n", "line 4: 'abc'"),
        ("O.1,2\n2.0,3\n3.0,4\n", "line 1: 'O.1'"),
        ("t,y\n#DIV/0!,2\n2,3\n3,4\n", "line 2: '#DIV/0!'"),
        ("t,y\n1,2\n2,inf\n3,4\n", "line 3: 'inf'"),
        ("t,y\n1,2\n2,3,5\n3,4\n", "line 3: expected 2 cells, but found 3"),
        ("t y z\n1 2 3\n2 3\n3 4 5\n", "line 3: expected 3 cells, but found 2"),
        ("t\ty\n1\t1,200\n2\t3,400\n", "line 2: the comma in '1,200' may mark"),
        ("t;y\n0,5;1.200\n1,5;7\n2,5;8\n", "line 2: '1.200'"),
        ("1,5\n2,25\n", "two columns, or one"),
        ("A\n1 2\n3 4\nB\n5 6\n", "line 4.*`after`"),
        ("t,y\n", "no table of numbers"),
    ],
)
def test_what_is_unclear_is_refused_with_its_line(shared_tmp, text, message):
    with pytest.raises(feinv.FeinvError, match=f"data.csv.*{message}"):
        read(shared_tmp, text)


def test_names_with_digits_and_long_files(tmp_path):
    for header in "2theta,counts", "Channel 1,Channel 2", "x10,1/T":
        assert read(tmp_path, f"{header}\n1.5,2 # a note\n2.5,3\n").names == header.split(",")
    counts = "".join(f"{i},{i % 7}\n" for i in range(1000))
    assert read(tmp_path, f"Title\nchannel,count\n{counts}")["count"][13] == 6
    sparse = "".join(f"{i}.5,{4 if i == 500 else ''},1\n" for i in range(1001))
    assert read(tmp_path, f"a,b,c\n{sparse}", ["a", "b"]).values.tolist() == [[500.5, 4]]


def test_options_settle_what_is_unclear(tmp_path):
    assert read(tmp_path, "1,5\n2,25\n", decimal=",")[0].tolist() == [1.5, 2.25]
    assert read(tmp_path, "1,5\n2,25\n", decimal=".")[1].tolist() == [5, 25]
    assert read(tmp_path, "y\n1,5\n2,25\n")["y"].tolist() == [1.5, 2.25]
    assert read(tmp_path, "A\n1 2\n3 4\nB\n5 6\n", after="A")[1].tolist() == [2, 4]
    assert read(tmp_path, "depth,10,20\n1,2,3\n4,5,6\n")["20"].tolist() == [3, 6]
    with pytest.raises(feinv.FeinvError, match="Did you mean 'signal'"):
        read(tmp_path, "time,signal\n1,2\n", ["signl"])


def test_binary_files(tmp_path):
    time, signal = np.transpose(CLEAN)
    np.save(tmp_path / "a.npy", CLEAN)
    np.savez(tmp_path / "a.npz", time=time, signal=signal, gain=2)
    scipy.io.savemat(tmp_path / "a.mat", {"run": {"table": CLEAN}, "time": time, "signal": signal})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/table"], file["time"], file["signal"] = CLEAN, time, signal
    assert feinv.read_table(tmp_path / "a.npy").values.tolist() == CLEAN
    for name in "a.npz", "a.mat", "a.h5":
        assert feinv.read_table(tmp_path / name, ["Time", "signal"]).values.tolist() == CLEAN
    for name in "a.mat", "a.h5":
        assert feinv.read_table(tmp_path / name, variable="run/table").values.tolist() == CLEAN
        with pytest.raises(feinv.FeinvError, match="Did you mean 'run/table'"):
            feinv.read_table(tmp_path / name, variable="run/tabel")
    np.save(tmp_path / "code.npy", np.array([print], dtype=object))
    with pytest.raises(feinv.FeinvError, match="damaged, or no"):
        feinv.read_table(tmp_path / "code.npy")


def test_an_npz_whose_stored_shape_has_changed_is_refused(tmp_path):
    file = tmp_path / "a.npz"
    np.savez(file, signal=np.arange(1803.0))
    file.write_bytes(file.read_bytes().replace(b"(1803,", b"(1003,"))
    with pytest.raises(feinv.FeinvError, match="damaged"):
        feinv.read_table(file)


@pytest.mark.parametrize(
    ("name", "options", "rows", "column", "first"),
    [
        ("nmr/CPMG_bunter.txt", {}, 23148, "real", -48037),
        ("nmr/cpmg.dps", {}, 10000, 1, 0.21508),
        ("fluorescence/irf.txt", {}, 4096, "chan", 1),
        ("borehole/huang-2013-AU-10.txt", {}, 57, "depth_m", 22.86),
        ("engel95/Engel95.csv", {}, 1655, "logexp", 4.877561092376709),
        ("dls/080622_3_0033_0001.ASC", {"after": "Correlation"}, 199, 1, 0.900409),
    ],
)
def test_instruments_files(measured, name, options, rows, column, first):
    table = feinv.read_table(measured / name, **options)
    assert (len(table), table[column][0]) == (rows, first)
