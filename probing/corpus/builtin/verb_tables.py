"""The verbs, with what they select.

An entry is `verbs: subjects | objects | complements`, where a capitalised name is a class of nouns.
Objects may start with `a`, `the`, `some` or `many`, which limits their determiners.
Complements are alternatives between slashes: a preposition and its nouns, `adv` and adverbs, `prt`
and particles, or `-` for none.
"""

# In the order in which one would do them to the same thing, so that any two can be chained:
# `wash the apples and cut them`, never `eat the apples and cut them`.
STEPS = """
buy: ADULT | PRODUCE GOODS DISH LINEN book novel magazine MATERIAL SPREAD |
borrow: PERSON | TOOL book novel magazine |
find: PERSON | TOOL TOY note letter book coat hat |
pick: PERSON | FRUIT flower rose |
gather: PERSON | many log EGG |
write draft type: ADULT | report essay review contract list MESSAGE poem story |
print: ADULT | DOCUMENT photo map ticket label |
open: PERSON | letter box package OPENING |
wash: PERSON | PRODUCE DISH CLOTHES LINEN |
dry: PERSON | DISH CLOTHES LINEN |
iron fold: ADULT | shirt dress scarf sheet towel |
weigh: ADULT | PRODUCE package |
peel: PERSON | apple pear orange carrot onion potato |
bake: ADULT | cake pie roll bread |
measure mark: ADULT | MATERIAL board plank |
split: ADULT | log |
cut: PERSON | PRODUCE cake pie bread MATERIAL |
beat: ADULT | many EGG |
warm: ADULT | butter honey |
spread: PERSON | SPREAD | on bread toast
cook: ADULT | carrot onion potato EGG STAPLE |
read: PERSON | BOOK MESSAGE |
read proofread reread: ADULT | DOCUMENT letter |
review: ADULT | book novel contract plan draft |
sign copy: ADULT | contract form letter report |
clean: PERSON | TOOL TIMER window |
repair test: ADULT | DEVICE TIMER |
set reset: PERSON | TIMER |
shut: PERSON | OPENING box |
lock: PERSON | OPENING |
label wrap: ADULT | box package jar bottle |
put: PERSON | PRODUCE TOOL TOY LINEN book letter | on SURFACE / in box bag basket
set: PERSON | DISH lamp | on SURFACE
file: ADULT | DOCUMENT |
stack: ADULT | many WOOD |
serve eat: PERSON | FRUIT BAKED |
return: PERSON | book novel magazine |
"""

# `They buy it before they read it` is true, but nobody would say it.
FIRST_STEPS = "buy borrow find pick gather write draft type bake open"

EVENTS = """
split: ADULT | the SUM |
read: PERSON | BOOK SIGN | - / in garden library park kitchen
put: PERSON | CLOTHES CONTAINER | on bed chair floor / adv away
hit: PERSON | the ball | - / adv hard
hit: PERSON | the target |
let: PERSON | PET HERD | prt out in
let: ADULT | visitor tourist student child | prt in / into hall garden museum
set: ADULT | trap net | - / near river pond barn
reset change forget: PERSON | SECRET |
shut close open: ADULT | the shop store office gate | - / adv early late
spread: PERSON | HEARSAY |
spread: PERSON | blanket towel | on floor bed beach
beat: PERSON | RIVAL champion | - / adv easily
cast: ADULT | net | into WATERS
broadcast record film: ADULT | CONTEST concert interview talk play |
forecast report: ADULT | some WEATHER |
upset hurt: REMARK | PERSON |
shed: tree bush | some leaf |
shed: PET | some hair | - / on floor bed
quit: ADULT | | adv early
bet: ADULT | | on race match game fight
burst: pipe balloon tire | |
watch: PERSON | SHOW CONTEST BIRD GAME |
plan: ADULT | OUTING GATHERING |
book: ADULT | a room hotel ticket tour table |
light: ADULT | FLAME |
plant water: PERSON | PLANT | - / in garden park
paint: PERSON | FURNITURE OPENING wall fence picture |
draw sketch: PERSON | PET HERD BIRD BOAT tower bridge |
design build: ADULT | some BUILDING BOAT AIRCRAFT |
park: ADULT | the CAR | - / near VENUE / adv outside there
drive: ADULT | the CAR | - / to VENUE
ride: PERSON | a BICYCLE horse | - / to market park beach village
fly pilot: ADULT | a aircraft plane jet helicopter |
ship: ADULT | crate package FURNITURE | to SETTLEMENT
store: ADULT | PRODUCE TOOL WOOD | in shed barn
pack load empty: PERSON | CONTAINER |
clean clear: PERSON | table desk shelf room |
sweep mop: PERSON | the floor kitchen hall |
brush feed: PERSON | PET HERD |
count: PERSON | | adv slowly carefully aloud
walk train: PERSON | dog puppy |
catch: PERSON | FISH |
catch: PERSON | the ball TRAIN |
see notice: PERSON | GAME BIRD FISH AIRCRAFT SIGN |
study: ADULT | SPECIES GAME map |
chase: dog puppy | cat rabbit ball BIRD sheep deer |
order: ADULT | some GOODS DRINK book |
drink order: PERSON | some LIQUID |
cool warm: ADULT | the milk soup water |
box bag package: ADULT | many PRODUCE |
bottle: ADULT | milk water juice |
cover: ADULT | the pot pan bowl table boat |
butter toast: PERSON | bread roll |
comb calm: PERSON | dog cat horse |
nurse: ADULT | the PET |
rake: PERSON | leaf |
hammer: ADULT | many nail |
drill: ADULT | the wall board plank |
roll: CHILD | a ball | to PERSON
map: ADULT | the island forest river |
trap: ADULT | fox wolf rabbit |
chair: ADULT | the meeting |
feed watch: PERSON | sheep deer fish |
count: PERSON | many sheep deer fish |
fish: PERSON | | in WATERS
volunteer: ADULT | | at library museum school
race: CHILD | | to gate beach park
dress: PERSON | | adv well warmly quickly
answer: PERSON | question letter message phone |
solve: PERSON | PROBLEM |
sing play: PERSON | SONG |
do: PERSON | the work exercise laundry homework |
take: PERSON | a walk break test trip photo |
finish start: PERSON | the TASK |
present review: ADULT | plan report design idea |
accept reject: ADULT | PROPOSAL |
help call visit meet interview thank phone question ring: PERSON | ADULT |
guide: ADULT | tourist visitor | to museum station hotel beach
coach tutor: ADULT | student CHILD |
coach tutor: ADULT | PERSON |
scout: ADULT | the island forest beach |
guard: ADULT | the shop store museum ship |
host: ADULT | a party dance meeting |
cook: ADULT | | adv well outside
guard: ADULT | gate bridge tower |
judge host: ADULT | the race match show |
visit tour search: PERSON | the museum island town farm park |
climb: PERSON | hill tree wall |
hang: PERSON | picture map sign print | on wall door
drop break: PERSON | cup plate bowl glass bottle phone |
lose hide: PERSON | TOY GIFT watch phone |
sell: ADULT | some PRODUCE GOODS CAR |
wear: PERSON | a coat jacket scarf hat watch ring |
walk run go: PERSON | | to VENUE
move: ADULT | | to city village island
drive: ADULT | | to VENUE / adv fast slowly
talk reply: PERSON | | to PERSON
listen dance: PERSON | | to song tune
work: ADULT | | in garden shop office kitchen / adv hard late outside
wait rest sit stand: PERSON | | in hall garden kitchen / near gate door / adv outside inside there
play: CHILD PET | | in garden park / adv outside inside
swim: PERSON FISH duck swan | | in WATERS / adv fast
sleep: PERSON PET | | adv well outside inside late
hike: PERSON | | to lake village beach
shop: ADULT | | at market store
smile laugh: PERSON | | - / at joke
graze: cow horse goat sheep deer bison | | in field / on hill / near river
land: AIRCRAFT | | at airport / on island / adv safely
arrive leave: PERSON TRAIN bus ferry | | adv early late
start end: SHOW CONTEST GATHERING | | adv early late
grow: PLANT | | in garden park / adv fast slowly
"""

# These have no progressive, passive or imperative.
STATES = """
cost: GOODS book ticket meal | MONEY |
hurt: BODY | |
have own: ADULT | some PET HERD CAR BICYCLE DEVICE TIMER |
have: PERSON | a idea plan problem answer |
have: PERSON | a cut |
have: film play show | a cast |
have: song tune | a beat |
need want: PERSON | a TOOL DEVICE TIMER DRINK break |
like love: PERSON | the SHOW SONG BOOK PICTURE walk dance |
know trust: PERSON | the WORKER |
live: PERSON | | in village city town / near VENUE
"""

TRANSFERS = """
give hand offer bring: PERSON | DRINK GIFT FRUIT TOOL book towel |
send mail: PERSON | MESSAGE package present photo report |
show: PERSON | PICTURE DOCUMENT |
lend: PERSON | TOOL BICYCLE book camera |
"""

# What one lets a child or a dog do.
ALLOWED = """
play: CHILD | | in garden park / adv outside inside
sleep: CHILD | | in kitchen barn / adv outside
swim: CHILD | | in WATERS
"""

# Things that happen to people, or that nobody is asked to do before a meeting.
UNBIDDEN = "break drop find forecast forget lose move notice report see"

# By tense: `she decides to leave` is grammatical, but sounds like a stage direction.
TAKING_INFINITIVE = {
    "Past": "want plan hope try need promise offer decide refuse agree",
    "Pres": "want want plan plan hope need promise offer refuse like",
}
TAKING_CLAUSE = "say say think know hear hope promise believe guess"
