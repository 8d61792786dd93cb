import numpy as np
import pytest

from edgekit import EdgekitError
from edgekit.io import open_recording
from tests.pcaps import PERIOD_NS, PROFILES, START_NS, Ouster, ip_packets, write_capture


def capture(folder, sensor, frames=range(3), name="drive.pcap", link="ethernet", order="<", **network):
    sensor.write_metadata(folder / "drive.json", sections=sensor.profile != "LEGACY")
    return write_capture(folder / name, ip_packets(sensor.datagrams(frames), **network), link, order)


def assert_scans(recording, sensor, frames=range(3)):
    assert recording.point_counts() == [len(sensor.points(frame)[0]) for frame in frames]
    for scan, frame in zip(recording, frames, strict=True):
        points, offsets_s = sensor.points(frame)
        np.testing.assert_allclose(scan.points, points, rtol=0, atol=1e-4)
        np.testing.assert_allclose(scan.offsets_s, offsets_s, rtol=0, atol=1e-6)
        np.testing.assert_array_equal(scan.rings, np.nonzero(sensor.measured(frame)[0])[1])
        assert scan.stamp_ns == START_NS + frame * PERIOD_NS


@pytest.mark.parametrize("profile", PROFILES)
def test_profiles(tmp_path, profile):
    recording = open_recording(capture(tmp_path, sensor := Ouster(profile)))
    assert_scans(recording, sensor)
    assert (recording.sensor.beams, recording.sensor.columns, recording.sensor.vfov_deg) == (16, 64, (-20, 15))


@pytest.mark.parametrize(
    "options",
    [
        {"mtu": 1500},
        {"mtu": 576, "backwards": True, "link": "vlan"},
        {"mtu": 1500, "version": 6, "link": "any2"},
        {"link": "any", "order": ">"},
        {"mtu": 1500, "name": "drive.pcapng"},
        {"name": "drive_2.pcapng", "order": ">"},
    ],
    ids=str,
)
def test_networks_and_capture_files(tmp_path, options):
    capture(tmp_path, sensor := Ouster(), **options)
    assert_scans(recording := open_recording(tmp_path), sensor)
    assert recording.notes == []


def test_late_doubled_and_lost_packets(tmp_path):
    path = capture(tmp_path, sensor := Ouster())
    datagrams = list(sensor.datagrams(range(3)))
    datagrams[6], datagrams[8] = datagrams[8], datagrams[6]  # across the end of a scan
    packets = list(ip_packets([*datagrams, datagrams[-2]], mtu=1500))
    assert_scans(open_recording(write_capture(path, packets)), sensor)
    recording = open_recording(write_capture(path, packets[:1] + packets[2:]))
    assert len(recording[0].points) == np.count_nonzero(sensor.measured(0)[0][16:])
    assert recording.notes[0].startswith("1 of the scans lack packets")


def test_the_rest_of_a_lost_packet_does_not_join_a_later_one_of_its_identity(tmp_path):
    path = capture(tmp_path, sensor := Ouster())
    early, late = (list(ip_packets(sensor.datagrams([frame]), mtu=1500)) for frame in range(2))  # both count from 0
    between = ip_packets([(7503, bytes(48))] * 5000)
    recording = open_recording(write_capture(path, [*early[1:], *between, *late]))
    np.testing.assert_allclose(recording[1].points, sensor.points(1)[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["drive.pcap", "drive.pcapng"])
def test_a_cut_capture_yields_its_whole_scans(tmp_path, name):
    path = capture(tmp_path, sensor := Ouster(), name=name)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 5 // 6 + 500])
    np.savetxt(tmp_path / "drive_poses.txt", [np.eye(4).ravel()] * 3)
    assert_scans(recording := open_recording(path), sensor, range(2))
    assert len(recording.poses) == 2
    assert recording.notes == [f"{name} is cut short; the whole scans before that are read"]
    for size in (10, 500, 5000):
        path.write_bytes(data[:size])
        with pytest.raises(EdgekitError, match="cut short"):
            open_recording(path)


def test_two_sensors_are_told_apart_by_their_metadata(tmp_path):
    sensors = {"drive_0.json": Ouster(), "drive_1.json": Ouster(serial=5)}
    pairs = zip(*(sensor.datagrams(range(3)) for sensor in sensors.values()), strict=True)
    path = write_capture(tmp_path / "drive.pcap", ip_packets(datagram for pair in pairs for datagram in pair))
    with pytest.raises(EdgekitError, match=r"needs the sensor's metadata.*drive\.json"):
        open_recording(path)
    for name, sensor in sensors.items():
        sensor.write_metadata(tmp_path / name)
        assert_scans(open_recording(path, sensor=tmp_path / name), sensor)
    with pytest.raises(EdgekitError, match=r"--sensor: .*drive_0\.json, .*drive_1\.json"):
        open_recording(path)


@pytest.mark.parametrize(("other", "cause"), [(Ouster(serial=5), "describes 5"), (Ouster(beams=32), "no packets of")])
def test_another_sensors_metadata_is_refused(tmp_path, other, cause):
    path = capture(tmp_path, Ouster())
    other.write_metadata(tmp_path / "drive.json")
    with pytest.raises(EdgekitError, match=cause):
        open_recording(path)
