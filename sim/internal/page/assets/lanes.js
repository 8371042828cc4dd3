// Sorts the events into lanes, once, so that a redraw costs what the screen can show and no more.

// Beyond these, nodes or clients share a last lane, and spans share a last row.
const MAX_LANES = 40, MAX_ROWS = 6;

// A Series holds spans, or points, in order of their starts.
class Series {
  events = [];
  ends = [];
  reach = []; // The latest end so far.

  add(event, end = run.at[event]) {
    this.events.push(event);
    this.ends.push(end);
    this.reach.push(Math.max(end, this.reach.at(-1) ?? 0));
  }

  firstFrom(time) {
    return firstIndex(this.events.length, k => run.at[this.events[k]] >= time);
  }

  // Visits those between two times. Of several that start within a grain, it takes the one that ends last.
  visit(from, to, grain, visitor) {
    const count = this.events.length;
    for (let k = firstIndex(count, j => this.reach[j] >= from); k < count && run.at[this.events[k]] <= to;) {
      const next = Math.max(k + 1, this.firstFrom(Math.max(from, run.at[this.events[k]] + grain)));
      k = Math.max(k, firstIndex(next, j => this.reach[j] >= this.reach[next - 1]));
      visitor(this.events[k], this.ends[k]);
      k = next;
    }
  }
}

// stack puts spans into rows in which they do not overlap. A row has a series for each sort of span.
function stack(spans, most, sortOf = () => '') {
  const rows = [];
  for (const {event, end, room = end} of spans) {
    let row = rows.find(r => r.busyUntil <= run.at[event]);
    if (!row && rows.length < most) rows.push({busyUntil: 0, series: new Map()});
    row ??= rows.at(-1);
    row.busyUntil = Math.max(row.busyUntil, room);
    entry(row.series, sortOf(event), () => new Series()).add(event, end);
  }
  return rows.map(row => row.series);
}

const byName = new Intl.Collator('en', {numeric: true}).compare;

class Lanes {
  network = Lanes.lane('network', 'network');
  nodes = new Map();
  clients = new Map();
  shards = new Map(); // Each has a number, for its colour.
  phases = new Series();

  static lane(sort, name) {
    return {
      sort, name, faults: [], leads: [], calls: [], downs: [], leading: new Map(),
      frames: new Series(), beats: new Series(), disk: new Series(), marks: new Series(), notes: new Series(),
    };
  }

  constructor() {
    const phases = [];
    for (let i = 0; i < run.count; i++) {
      if (run.kind(i) === 'phase') phases.push(i);
      else this.take(i);
    }
    phases.forEach((event, k) => this.phases.add(event, run.at[phases[k + 1]] ?? run.end));
    // The client that shows the violation comes first, so that it is seen without scrolling.
    const witness = this.clients.get(run.client(run.violation));
    const sorted = lanes => [...lanes.values()].sort((a, b) => (b === witness) - (a === witness) || byName(a.name, b.name));
    this.all = [this.network, ...sorted(this.nodes), ...sorted(this.clients)];
    for (const lane of this.all) {
      lane.downRows = stack(lane.downs, 1);
      lane.faultRows = stack(lane.faults, MAX_ROWS);
      lane.callRows = stack(lane.calls, 3, call => outcome(run.effect[call]));
    }
  }

  named(sort, name) {
    const lanes = sort === 'node' ? this.nodes : this.clients;
    if (!lanes.has(name) && lanes.size >= MAX_LANES) name = `other ${sort}s`;
    return entry(lanes, name, () => Lanes.lane(sort, name));
  }

  of(i) {
    if (run.client(i) && (category(i) === 'operations' || !run.node(i))) return this.named('client', run.client(i));
    return run.node(i) ? this.named('node', run.node(i)) : this.network;
  }

  take(i) {
    const lane = this.of(i), now = run.at[i], ended = run.at[run.effect[i]];
    switch (run.kind(i)) {
      case 'boot':
        if (lane.down) lane.down.end = now;
        lane.down = null;
        break;
      case 'stop':
        if (!lane.down) lane.downs.push(lane.down = {event: i, end: run.end});
        for (const shard of lane.leading.keys()) this.endLead(lane, shard, now);
        break;
      case 'lead':
        this.endLead(lane, run.name(i), now);
        entry(this.shards, run.name(i), () => this.shards.size);
        lane.leads.push({event: i, end: run.end});
        lane.leading.set(run.name(i), lane.leads.at(-1));
        break;
      case 'yield':
        this.endLead(lane, run.name(i), now);
        break;
      case 'fault': // Its row stays free for a while, so that the label of a short one has room.
        lane.faults.push({event: i, end: ended ?? now, room: Math.max(ended ?? now, now + run.end / 14)});
        break;
      case 'call':
        lane.calls.push({event: i, end: ended ?? run.end});
        if (run.node(i)) this.named('node', run.node(i));
        break;
      case 'frame': case 'disk': case 'mark': case 'note':
        lane[category(i)].add(i);
        if (run.peer(i) && run.peer(i) !== '*') this.named('node', run.peer(i));
    }
  }

  endLead(lane, shard, now) {
    if (lane.leading.has(shard)) lane.leading.get(shard).end = now;
    lane.leading.delete(shard);
  }

  // chooseShard takes a name, or null for all.
  chooseShard(shard) {
    for (const lane of this.all) {
      lane.leadRows = stack(lane.leads.filter(lead => shard === null || run.name(lead.event) === shard), MAX_ROWS);
    }
  }
}

const lanes = new Lanes();
