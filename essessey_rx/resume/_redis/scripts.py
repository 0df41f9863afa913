"""RedisStore's layout, as Lua, so that each step is atomic. docs/redis.md describes it.

KEYS are the stream's hash and its Redis Stream, whose name is also that of its channel. Times are milliseconds on
Redis's clock, the one that workers share. A page travels as one string, which is far cheaper to parse than a list.
"""

from hashlib import sha1
from typing import Any, NamedTuple

from .._store import PAGE_BYTES, PAGE_EVENTS, Page

FORMAT = 1
_MOST_PUSHED = 64 * 1024  # more is left for readers to fetch, since Redis drops a subscriber that falls behind

_SHARED = f"""
local meta, log = KEYS[1], KEYS[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local format, run, dialect, state, stage, stop, total, trimmed, size, lease_until, read_at = unpack(redis.call(
  'HMGET', meta, 'format', 'run', 'dialect', 'state', 'stage', 'stop', 'total', 'trimmed', 'size', 'lease_until',
  'read_at'))
if format and format ~= '{FORMAT}' then return redis.error_reply('UNKNOWN_FORMAT ' .. format) end
-- A full Redis refuses only a script's first write, and never a delete. What needs no more room goes on so.
local function overwrite(...)
  redis.call('HDEL', meta, '')
  redis.call('HSET', meta, ...)
end
local function running()
  if state == 'running' and now > tonumber(lease_until) then
    state = 'dead'
    overwrite('state', state)
  end
  return state == 'running'
end
local function page(state, after, pieces)
  local head = {{string.format('%s %s %d %d %d', run, state, trimmed, total, after)}}
  for i, piece in ipairs(pieces) do head[i + 1] = string.format('%d', #piece) end
  return table.concat(head, ' ') .. '\\n' .. table.concat(pieces)
end
"""

# ARGV: run, dialect, lease, retention, the stop channel, and perhaps the only run that may be replaced
_CREATE = f"""
if run == ARGV[1] then return '' end
if running() or (run and ARGV[6] and run ~= ARGV[6]) then return false end
-- First, so that a user with no right to channels is refused before anything is stored.
redis.call(PUBLISH, log, '')
redis.call(PUBLISH, ARGV[5], '')
redis.call('HSET', meta, 'format', {FORMAT}, 'run', ARGV[1], 'dialect', ARGV[2], 'state', 'running', 'stop', 0,
  'total', 0, 'trimmed', 0, 'size', 0, 'lease_until', now + ARGV[3], 'read_at', now)
redis.call('HDEL', meta, 'stage')
redis.call('DEL', log)
redis.call('PEXPIRE', meta, ARGV[3] + ARGV[4])
return run or ''
"""

# ARGV: run
_DELETE = """
if run == ARGV[1] then redis.call('DEL', meta, log) end
"""

# ARGV: run, lease, retention, max_bytes, after, the next state, then each event's name and payload
_APPEND = f"""
if run ~= ARGV[1] or state == 'dead' or redis.call('XLEN', log) ~= total - trimmed then return false end
total, trimmed, size = tonumber(total), tonumber(trimmed), tonumber(size)
local lease, after, wanted, before = tonumber(ARGV[2]), tonumber(ARGV[5]), ARGV[6], total
if after > total then wanted = 'running' end
local live = wanted == 'running' or wanted == 'ended'
-- A repeated write may arrive late, and must not take the run back a step.
if state == 'running' or (stage == 'saving' and not live) then
  local pieces, added = {{''}}, 0
  for i = after > total and #ARGV + 1 or 7 + 2 * (total - after), #ARGV, 2 do
    total, added = total + 1, added + #ARGV[i + 1]
    redis.call('XADD', log, string.format('%d-0', total), 'event', ARGV[i], 'data', ARGV[i + 1])
    pieces[#pieces + 1] = ARGV[i]
    pieces[#pieces + 1] = ARGV[i + 1]
  end
  size = size + added
  while size > tonumber(ARGV[4]) and total - trimmed > 1 do
    local oldest = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
    trimmed, size = trimmed + 1, size - #oldest[2][4]
    redis.call('XDEL', log, oldest[1])
  end
  if wanted == 'over' or wanted == 'unsaved' then lease = 0 end
  local kept_for = string.format('%d', lease + ARGV[3])
  redis.call('PEXPIRE', meta, kept_for)
  redis.call('PEXPIRE', log, kept_for)
  redis.call('HSET', meta, 'total', string.format('%d', total), 'trimmed', string.format('%d', trimmed),
    'size', string.format('%d', size), 'lease_until', string.format('%d', now + lease))
  local moved = wanted ~= 'running' and wanted ~= stage
  if moved then
    redis.call('HSET', meta, 'state', live and 'running' or 'over', 'stage', wanted)
    if wanted == 'over' then redis.call('HDEL', meta, 'stage') end
  end
  if moved or total > before then
    redis.call(PUBLISH, log, page(wanted, before, added > {_MOST_PUSHED} and {{''}} or pieces))
  end
end
return redis.status_reply(string.format('%d %s %d', total, stop, now - read_at))
"""

# ARGV: after
_READ = f"""
if not run then return false end
if running() then
  overwrite('read_at', now)
elseif stage == 'ended' or (stage == 'saving' and now > tonumber(lease_until)) then
  stage = 'unsaved'
end
-- By what is really there, in case Redis has evicted the events and kept the hash.
trimmed = total - redis.call('XLEN', log)
local after, pieces, count, bytes = tonumber(ARGV[1]), {{dialect}}, 0, 0
-- In steps that double, since Redis cannot stop a range at a size.
while after >= trimmed and after + count < tonumber(total) and count < {PAGE_EVENTS} and bytes <= {PAGE_BYTES} do
  local from, step = string.format('%d-0', after + count + 1), math.min(count + 1, {PAGE_EVENTS} - count)
  for _, entry in ipairs(redis.call('XRANGE', log, from, '+', 'COUNT', step)) do
    bytes = bytes + #entry[2][4]
    if #pieces > 1 and bytes > {PAGE_BYTES} then break end
    pieces[#pieces + 1] = entry[2][2]
    pieces[#pieces + 1] = entry[2][4]
  end
  count = count + step
end
return page(stage or state, after, pieces)
"""

# ARGV: the stop channel, and the only run to stop, or ''
_STOP = """
if not running() or (ARGV[2] ~= '' and ARGV[2] ~= run) then return false end
if stop == '0' then
  overwrite('stop', 1)
  redis.pcall(PUBLISH, ARGV[1], '')
end
return run
"""


class Scripts(NamedTuple):
    create: bytes
    delete: bytes
    append: bytes
    read: bytes
    stop: bytes


def sources(publish: str) -> Scripts:
    bodies = _CREATE, _DELETE, _APPEND, _READ, _STOP
    return Scripts(*(f"local PUBLISH = '{publish}'{_SHARED}{body}".encode() for body in bodies))


def digests(scripts: Scripts) -> Scripts:
    return Scripts(*(sha1(script, usedforsecurity=False).hexdigest().encode() for script in scripts))


def parse_page(text: bytes) -> Page:
    start = text.index(b"\n") + 1
    fields: list[Any] = text[:start].decode().split()
    at = start + int(fields[5])
    dialect, events = text[start:at].decode(), []
    for place in range(6, len(fields), 2):
        middle = at + int(fields[place])
        end = middle + int(fields[place + 1])
        events.append((text[at:middle].decode(), text[middle:end]))
        at = end
    return Page(fields[0], dialect, fields[1], int(fields[2]), int(fields[3]), int(fields[4]), events, at - start)
