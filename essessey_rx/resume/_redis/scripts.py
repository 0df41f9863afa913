"""RedisStore's operations, as Lua, so that each is atomic. The manual describes the keys that they keep.

KEYS are the stream's hash and its Redis Stream, whose name is also that of its channel. Times are milliseconds on
Redis's clock, the one that workers share. A page travels as one string, which is far cheaper to parse than a list.
"""

from hashlib import sha1
from typing import Any, NamedTuple

from .._store import MAX_PAGE_BYTES, MAX_PAGE_EVENTS, Page

FORMAT = 1
# Larger writes are left for readers to fetch, since Redis drops a subscriber that falls behind.
_MAX_NOTIFICATION_BYTES = 64 * 1024

# Every script begins with this. The `state` field has only the values that release 0.1 knows: running, over and dead.
# The other States are kept in `stage`.
_PRELUDE = f"""
local meta, log = KEYS[1], KEYS[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local format, run, dialect, state, stage, stop, total, trimmed, size, lease_until, read_at = unpack(redis.call(
  'HMGET', meta, 'format', 'run', 'dialect', 'state', 'stage', 'stop', 'total', 'trimmed', 'size', 'lease_until',
  'read_at'))
if format and format ~= '{FORMAT}' then return redis.error_reply('UNKNOWN_FORMAT ' .. format) end
-- An HSET that works on a full Redis, which refuses only a script's first write, and never a delete.
local function overwrite(...)
  redis.call('HDEL', meta, '')
  redis.call('HSET', meta, ...)
end
-- Also marks a run dead if its lease has expired.
local function is_running()
  if state == 'running' and now > tonumber(lease_until) then
    state = 'dead'
    overwrite('state', state)
  end
  return state == 'running'
end
-- What parse_page reads. The pieces are the dialect, and then each event's name and payload.
local function page(state, after, pieces)
  local head = {{string.format('%s %s %d %d %d', run, state, trimmed, total, after)}}
  for i, piece in ipairs(pieces) do head[i + 1] = string.format('%d', #piece) end
  return table.concat(head, ' ') .. '\\n' .. table.concat(pieces)
end
"""

_CREATE = f"""
local new_run, new_dialect, lease, retention, stop_channel, replacing = unpack(ARGV)
if run == new_run then return '' end
if is_running() or (run and replacing and run ~= replacing) then return false end
-- First, so that a user with no right to channels is refused before anything is stored.
redis.call(PUBLISH, log, '')
redis.call(PUBLISH, stop_channel, '')
redis.call('HSET', meta, 'format', {FORMAT}, 'run', new_run, 'dialect', new_dialect, 'state', 'running', 'stop', 0,
  'total', 0, 'trimmed', 0, 'size', 0, 'lease_until', now + lease, 'read_at', now)
redis.call('HDEL', meta, 'stage')
redis.call('DEL', log)
redis.call('PEXPIRE', meta, lease + retention)
return run or ''
"""

_DELETE = """
local own_run = ARGV[1]
if run == own_run then redis.call('DEL', meta, log) end
"""

_APPEND = f"""
local own_run, lease, retention, max_bytes = ARGV[1], tonumber(ARGV[2]), ARGV[3], tonumber(ARGV[4])
local after, new_state = tonumber(ARGV[5]), ARGV[6]
local first_event = 7  -- from here on, ARGV has each event's name and payload
if run ~= own_run or state == 'dead' or redis.call('XLEN', log) ~= total - trimmed then return false end
total, trimmed, size = tonumber(total), tonumber(trimmed), tonumber(size)
local old_total = total
if after > total then
  -- Earlier events are missing. Only renew the lease: the reply tells the producer where to resend from.
  first_event, new_state = #ARGV + 1, 'running'
else
  first_event = first_event + 2 * (total - after)  -- skip those that are stored already
end
local live = new_state == 'running' or new_state == 'ended'
-- A repeated write may arrive late, and must not take the run back a step.
if state == 'running' or (stage == 'saving' and not live) then
  local pieces, added_bytes = {{''}}, 0
  for i = first_event, #ARGV, 2 do
    total, added_bytes = total + 1, added_bytes + #ARGV[i + 1]
    redis.call('XADD', log, string.format('%d-0', total), 'event', ARGV[i], 'data', ARGV[i + 1])
    pieces[#pieces + 1] = ARGV[i]
    pieces[#pieces + 1] = ARGV[i + 1]
  end
  size = size + added_bytes
  while size > max_bytes and total - trimmed > 1 do
    local id, fields = unpack(redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1])
    local payload = fields[4]
    trimmed, size = trimmed + 1, size - #payload
    redis.call('XDEL', log, id)
  end
  if new_state == 'over' or new_state == 'unsaved' then lease = 0 end
  local time_to_live = string.format('%d', lease + retention)
  redis.call('PEXPIRE', meta, time_to_live)
  redis.call('PEXPIRE', log, time_to_live)
  redis.call('HSET', meta, 'total', string.format('%d', total), 'trimmed', string.format('%d', trimmed),
    'size', string.format('%d', size), 'lease_until', string.format('%d', now + lease))
  local state_changed = new_state ~= 'running' and new_state ~= stage
  if state_changed then
    redis.call('HSET', meta, 'state', live and 'running' or 'over', 'stage', new_state)
    if new_state == 'over' then redis.call('HDEL', meta, 'stage') end
  end
  if state_changed or total > old_total then
    if added_bytes > {_MAX_NOTIFICATION_BYTES} then pieces = {{''}} end
    redis.call(PUBLISH, log, page(new_state, old_total, pieces))
  end
end
return redis.status_reply(string.format('%d %s %d', total, stop, now - read_at))
"""

_READ = f"""
local after = tonumber(ARGV[1])
if not run then return false end
if is_running() then
  overwrite('read_at', now)
elseif stage == 'ended' or (stage == 'saving' and now > tonumber(lease_until)) then
  stage = 'unsaved'
end
-- Count what is really there, in case Redis has evicted the events and kept the hash.
trimmed = total - redis.call('XLEN', log)
local pieces, count, bytes = {{dialect}}, 0, 0
-- Read in steps that double, since Redis cannot stop a range at a size.
while after >= trimmed and after + count < tonumber(total)
    and count < {MAX_PAGE_EVENTS} and bytes <= {MAX_PAGE_BYTES} do
  local from, step = string.format('%d-0', after + count + 1), math.min(count + 1, {MAX_PAGE_EVENTS} - count)
  for _, entry in ipairs(redis.call('XRANGE', log, from, '+', 'COUNT', step)) do
    local fields = entry[2]
    local name, payload = fields[2], fields[4]
    bytes = bytes + #payload
    if #pieces > 1 and bytes > {MAX_PAGE_BYTES} then break end
    pieces[#pieces + 1] = name
    pieces[#pieces + 1] = payload
  end
  count = count + step
end
return page(stage or state, after, pieces)
"""

_STOP = """
local stop_channel, only_run = unpack(ARGV)
if not is_running() or (only_run ~= '' and only_run ~= run) then return false end
if stop == '0' then
  overwrite('stop', 1)
  redis.pcall(PUBLISH, stop_channel, '')
end
return run
"""


class Scripts(NamedTuple):
    """The source of each script, or the digest by which EVALSHA calls it."""

    create: bytes
    delete: bytes
    append: bytes
    read: bytes
    stop: bytes


def script_sources(publish_command: str) -> Scripts:
    bodies = _CREATE, _DELETE, _APPEND, _READ, _STOP
    return Scripts(*(f"local PUBLISH = '{publish_command}'{_PRELUDE}{body}".encode() for body in bodies))


def script_digests(scripts: Scripts) -> Scripts:
    return Scripts(*(sha1(script, usedforsecurity=False).hexdigest().encode() for script in scripts))


def parse_page(packed: bytes) -> Page:
    """Its first line is `RUN STATE TRIMMED TOTAL AFTER`, and then the length of each piece. The pieces follow."""
    body_start = packed.index(b"\n") + 1
    header: list[Any] = packed[:body_start].decode().split()
    run_id, state, trimmed, total, after, dialect_length = header[:6]
    offset = body_start + int(dialect_length)
    dialect = packed[body_start:offset].decode()
    events = []
    for index in range(6, len(header), 2):
        name_end = offset + int(header[index])
        data_end = name_end + int(header[index + 1])
        events.append((packed[offset:name_end].decode(), packed[name_end:data_end]))
        offset = data_end
    return Page(run_id, dialect, state, int(trimmed), int(total), int(after), events, offset - body_start)
