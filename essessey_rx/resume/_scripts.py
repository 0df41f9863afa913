"""RedisStore's layout, as Lua, so that each step is atomic. docs/resuming.md describes it.

KEYS are the stream's hash and its Redis Stream. Times are milliseconds on Redis's clock, the one that workers share.
"""

FORMAT = 1

_SHARED = f"""
local meta, log = KEYS[1], KEYS[2]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local s, flat = {{}}, redis.call('HGETALL', meta)
for i = 1, #flat, 2 do s[flat[i]] = flat[i + 1] end
if #flat > 0 and s.format ~= '{FORMAT}' then return redis.error_reply('UNKNOWN_FORMAT ' .. tostring(s.format)) end
local function running()
  if s.state == 'running' and now > tonumber(s.lease_until) then
    s.state = 'dead'
    redis.call('HSET', meta, 'state', 'dead')
  end
  return s.state == 'running'
end
"""

# ARGV: run, dialect, lease, retention
CREATE = f"""{_SHARED}
if s.run == ARGV[1] then return 1 end
if running() then return 0 end
redis.call('DEL', meta, log)
redis.call('HSET', meta, 'format', {FORMAT}, 'run', ARGV[1], 'dialect', ARGV[2], 'state', 'running', 'stop', 0,
  'total', 0, 'trimmed', 0, 'size', 0, 'lease_until', now + ARGV[3], 'read_at', now)
redis.call('PEXPIRE', meta, ARGV[3] + ARGV[4])
return 1
"""

# ARGV: run, after, lease (0 ends the run), retention, max_bytes, channel, then each event's name and payload
APPEND = f"""{_SHARED}
if s.run ~= ARGV[1] or s.state == 'dead' then return false end
local after, lease = tonumber(ARGV[2]), tonumber(ARGV[3])
local total, trimmed, size = tonumber(s.total), tonumber(s.trimmed), tonumber(s.size)
if after > total or redis.call('XLEN', log) ~= total - trimmed then return false end
for i = 7 + 2 * (total - after), #ARGV, 2 do
  total, size = total + 1, size + #ARGV[i + 1]
  redis.call('XADD', log, total .. '-0', 'event', ARGV[i], 'data', ARGV[i + 1])
end
while size > tonumber(ARGV[5]) and total - trimmed > 1 do
  local oldest = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
  trimmed, size = trimmed + 1, size - #oldest[2][4]
  redis.call('XDEL', log, oldest[1])
end
redis.call('HSET', meta, 'total', total, 'trimmed', trimmed, 'size', size, 'lease_until', now + lease,
  'state', lease > 0 and s.state or 'over')
redis.call('PEXPIRE', meta, lease + ARGV[4])
redis.call('PEXPIRE', log, lease + ARGV[4])
if #ARGV > 6 or lease == 0 then redis.call('PUBLISH', ARGV[6], '') end
return {{s.stop, now - s.read_at}}
"""

# ARGV: the first number wanted, how many
READ = f"""{_SHARED}
if not s.run then return false end
if running() then redis.call('HSET', meta, 'read_at', now) end
-- By what is really there, in case Redis has evicted the events and kept the hash.
local page = {{s.run, s.dialect, s.state, s.total - redis.call('XLEN', log), s.total}}
for _, entry in ipairs(redis.call('XRANGE', log, ARGV[1] .. '-0', '+', 'COUNT', ARGV[2])) do
  page[#page + 1] = entry[2][2]
  page[#page + 1] = entry[2][4]
end
return page
"""

# ARGV: channel
STOP = f"""{_SHARED}
if not running() then return false end
redis.call('HSET', meta, 'stop', 1)
redis.call('PUBLISH', ARGV[1], '')
return s.run
"""
