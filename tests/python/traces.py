"""Decoding a trace with Perfetto's own protos."""

from collections import defaultdict
from dataclasses import dataclass, field

import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


@dataclass
class Slice:
    name: str
    category: str
    annotations: dict
    track_uuid: int
    device: int
    track: tuple  # names, from under the device down
    start_ns: int
    end_ns: int = -1
    flows_out: list = field(default_factory=list)
    flows_in: list = field(default_factory=list)


class DecodedTrace:
    """Lanes, which share a parent and a name, appear as one track."""

    def __init__(self, profile, folder):
        profile.save_trace(folder / "trace.pb")
        packets = Trace.FromString((folder / "trace.pb").read_bytes()).packet
        self.descriptors = {
            p.track_descriptor.uuid: p.track_descriptor for p in packets if p.HasField("track_descriptor")
        }
        self.roots = [uuid for uuid, track in self.descriptors.items() if not track.parent_uuid]
        self.slices = []
        self.counters = defaultdict(list)  # by track name
        self.counter_times_ns = defaultdict(list)
        self._interned = {}
        self._open = {}
        for packet in packets:
            for table, entries in packet.interned_data.ListFields():
                self._interned.update({(table.name, entry.iid): entry for entry in entries})
        for packet in sorted((p for p in packets if p.HasField("track_event")), key=lambda p: p.timestamp):
            self._read(packet.timestamp, packet.track_event)
        assert not self._open

    def tracks(self, device):
        """The paths of a device's groups and slice tracks."""
        places = (self._place(uuid) for uuid, track in self.descriptors.items() if not track.HasField("counter"))
        return {path for owner, path in places if owner == device and path}

    def on(self, *track):
        return [each for each in self.slices if each.track == track]

    def _place(self, uuid):
        track = self.descriptors[uuid]
        if not track.parent_uuid:
            return self.roots.index(uuid), ()
        device, path = self._place(track.parent_uuid)
        return device, (*path, track.name)

    def _name(self, message, table):
        return self._interned[table, message.name_iid].name if message.name_iid else message.name

    def _value(self, annotation):
        kind = annotation.WhichOneof("value")
        if kind == "string_value_iid":
            return self._interned["debug_annotation_string_values", annotation.string_value_iid].str.decode()
        return getattr(annotation, kind)

    def _read(self, time_ns, event):
        if event.type == TrackEvent.TYPE_COUNTER:
            value = getattr(event, event.WhichOneof("counter_value_field"))
            self.counters[self.descriptors[event.track_uuid].name].append(value)
            self.counter_times_ns[self.descriptors[event.track_uuid].name].append(time_ns)
            return
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert event.track_uuid not in self._open, "slices overlap on one uuid, so Perfetto would misread them"
            categories = [*event.categories, *(self._interned["event_categories", i].name for i in event.category_iids)]
            annotations = {self._name(a, "debug_annotation_names"): self._value(a) for a in event.debug_annotations}
            name, place = self._name(event, "event_names"), self._place(event.track_uuid)
            found = Slice(name, ",".join(categories), annotations, event.track_uuid, *place, time_ns)
            self._open[event.track_uuid] = found
            self.slices.append(found)
        else:
            assert event.type == TrackEvent.TYPE_SLICE_END
            found = self._open.pop(event.track_uuid)
            found.end_ns = time_ns
        found.flows_out += event.flow_ids
        found.flows_in += event.terminating_flow_ids


def assert_holds_every_command(trace, profile, chiplets):
    """Each command is one slice on its own track, with the simulator's times to the nanosecond."""
    commands = profile.commands()
    slices = [each for each in trace.slices if "layer" in each.annotations and each.category == each.track[-1]]
    by_name = {each.name: each for each in slices}
    assert len(by_name) == len(slices) == len(commands) > 0
    for command in commands:
        found = by_name[command["name"]]
        device, chiplet = divmod(command["chiplet"], chiplets)
        group = (f"Chiplet {chiplet}",) if chiplets > 1 and command["kind"] != "Host" else ()
        assert (found.device, found.track) == (device, (*group, command["kind"]))
        assert found.annotations["layer"] == command["layer"]
        assert found.start_ns == pytest.approx(1000 * command["start_us"], abs=1)
        assert found.end_ns - found.start_ns == pytest.approx(1000 * command["duration_us"], abs=1)
