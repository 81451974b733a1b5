-- Applies one Write, and returns 1, or 0 if a guard fails, or -1 if the log position is not new.
--
-- KEYS  the record, the log if there is an append, then the index of each entry
-- ARGV  the counts and options below, then: score and member of each entry; proof field and value;
--       field and guard of each expectation; position, data and expiry of the append;
--       field and value of each put; each field to delete
--
-- A script has no rollback. A full Redis refuses a command that needs memory only while the script
-- has changed nothing, so those commands come before deletions: all of it is refused, or none.
local call, record = redis.call, KEYS[1]
local entries, proof, guards = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local appends, puts, keep_until = tonumber(ARGV[4]), tonumber(ARGV[5]), ARGV[6]
local at = 7

for entry = 1, entries do
  call('ZADD', KEYS[1 + appends + entry], ARGV[at], ARGV[at + 1])
  at = at + 2
end

if proof ~= '' then
  if call('HGET', record, ARGV[at]) == ARGV[at + 1] then
    -- It was applied before. Write again, since WAIT covers only what this connection wrote.
    if proof == 'rewrite' then call('HSET', record, ARGV[at], ARGV[at + 1]) end
    return 1
  end
  at = at + 2
end

for _ = 1, guards do
  local field, guard = ARGV[at], ARGV[at + 1]
  if guard == 'absent' or guard == 'present' then
    if (call('HEXISTS', record, field) == 1) ~= (guard == 'present') then return 0 end
  elseif call('HGET', record, field) ~= string.sub(guard, 2) then
    return 0
  end
  at = at + 2
end

if appends == 1 then
  local added = redis.pcall('XADD', KEYS[2], ARGV[at], 'data', ARGV[at + 1])
  if type(added) == 'table' then
    return string.find(added.err, 'ID specified', 1, true) and -1 or added
  end
  call('PEXPIREAT', KEYS[2], ARGV[at + 2])
  at = at + 3
end

-- unpack() takes a few thousand values at most.
local function in_batches(command, first, last)
  for start = first, last, 1000 do
    call(command, record, unpack(ARGV, start, math.min(start + 999, last)))
  end
end
in_batches('HSET', at, at + 2 * puts - 1)
in_batches('HDEL', at + 2 * puts, #ARGV)

-- GT takes a key with no expiry for one that never expires.
if keep_until ~= '' and call('PEXPIREAT', record, keep_until, 'NX') == 0 then
  call('PEXPIREAT', record, keep_until, 'GT')
end
return 1
