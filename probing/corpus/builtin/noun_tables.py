"""The nouns, in the classes that verbs select.

An entry is `CLASS: nouns | adjectives that suit them all | where they are found`. A mass noun ends
in `~`. The last field is written like a verb's complements (see `verb_tables`).
"""

CLASSES = """
WORKER: teacher farmer doctor nurse cook guard guide coach judge pilot host artist baker driver
    student sailor writer singer lawyer engineer clerk waiter manager tourist visitor volunteer
    worker woman man dancer tutor scout
    | young old tired busy friendly polite quiet clever careful cheerful patient calm kind tall
    | from village island farm / near gate door window / with bag box dog
CHILD: boy girl child pupil | shy tired polite quiet clever cheerful curious hungry happy
    | from village farm / near gate door window / with kite balloon puppy
KIN: friend neighbor cousin brother sister uncle aunt | young kind clever cheerful generous |
RIVAL: rival opponent | young strong famous |
PET: dog cat puppy kitten rabbit | small young hungry quiet playful black white
    | near gate door / under table chair
HERD: cow horse goat pig sheep | young old hungry healthy white brown
    | in field barn / near gate fence
GAME: fox wolf bear deer moose bison | young hungry shy large thin | near tree rock / on hill
FISH: fish salmon trout | small large young tiny | in pond tank / near rock
BIRD: duck goose swan crow | young hungry noisy large | near pond tree / in field
SPECIES: species breed | rare common hardy | on island
PLANT: tree rose flower bush plant | small tall young healthy lovely | near gate fence
FRUIT: apple pear peach orange lemon melon | ripe fresh small large juicy | in basket bowl box
VEGETABLE: carrot onion potato tomato cucumber | fresh small large cheap | in basket bag box
BAKED: cake pie roll bread~ toast~ | fresh warm dry delicious | on plate tray
STAPLE: rice~ soup~ pasta~ meat~ | warm cold salty delicious | in pot bowl
SPREAD: butter~ jam~ honey~ | fresh cheap thick | in jar
LIQUID: water~ milk~ tea~ coffee~ juice~ | cold warm fresh cool | in cup glass
DRINK: drink | cold warm sweet cool | on table tray
EGG: egg | fresh large brown | in bowl basket
DISH: cup plate bowl glass pot pan tray jar bottle dish | clean dirty empty small heavy blue
    | on shelf table / near sink
TOOL: knife hammer brush drill saw rake iron file comb mop | old new heavy light cheap clean
    | on shelf bench / in box drawer
CLOTHES: shirt coat dress scarf jacket sock hat | clean dry wet warm new old red orange light
    | on chair hook / in box drawer
LINEN: towel sheet blanket cover | clean dry wet soft white | on shelf bed / in basket
CONTAINER: box bag basket crate package pack | empty heavy light small large open
    | near door / under table bench
FURNITURE: table chair bench desk shelf bed cupboard | old new heavy light wooden clean narrow
    | near window door
FITTING: drawer hook sink tank floor wall fence roof | old new clean dirty |
OPENING: door window gate | old heavy narrow wide green wooden | near tree shelf
DEVICE: phone radio camera computer printer lamp light lock | old new cheap expensive modern small
    | in box / on shelf desk
TIMER: watch clock alarm timer | old new cheap reliable | on shelf desk
FLAME: candle lantern fire | small bright | near window door
TOY: ball kite balloon toy | red orange new small light | in box / under chair
MATERIAL: rope~ cloth~ paper~ wire~ ribbon~ | thick thin cheap strong | on shelf bench / in box
WOOD: log board plank | dry heavy thick long | near shed fence
GIFT: present ring prize ticket | small expensive special | in box / on table
BOOK: book novel magazine poem story guidebook | old new long short famous dull funny
    | about horse island war
DOCUMENT: report plan contract review essay draft list form
    | long short new clear detailed complete | on desk / in folder
MESSAGE: letter note message answer reply | long short polite friendly clear urgent
    | from teacher lawyer student
PICTURE: picture sketch map photo print design | old small large lovely fine | on wall desk
SIGN: sign label notice | small large clear new | on door wall
CAR: car truck van bus | old new fast slow clean red empty | near gate shed
BICYCLE: bicycle scooter | old new fast light red | near gate shed
BOAT: boat ship ferry | old fast slow small large empty | near bridge island
TRAIN: train tram | fast slow empty early late crowded | from village airport
AIRCRAFT: aircraft plane jet helicopter spacecraft | small large new fast modern | near hangar
BUILDING: house shed barn cabin hangar tower bridge | old new small large wooden | near tree field
VENUE: shop store market museum library park school station airport office
    | old new small large busy quiet | near bridge hotel
ROOM: room kitchen hall hotel | clean warm cold small large empty dark |
SETTLEMENT: village city town island farm | small large quiet lovely | near hill lake
LAND: field garden forest hill beach rock | small large lovely | near village farm
WATERS: river lake pond | deep cold clear calm wide | near village farm
SHOW: film play show series concert broadcast | new long short funny popular dull famous
    | about war island doctor
CONTEST: game match race fight | long short close hard exciting |
OUTING: walk ride drive swim climb run hike visit tour trip | long short pleasant easy hard |
GATHERING: meeting lesson talk dance break party interview test | long short pleasant dull |
TASK: work~ exercise repair search job | hard easy dull important |
REMARK: remark comment joke question | rude cruel silly careless | about meal accident
PROPOSAL: idea offer change move | good bad strange bold |
PLEDGE: promise order | clear strange bold |
PROBLEM: problem puzzle riddle | hard easy simple strange |
OUTLOOK: forecast estimate guess bet | good bad safe reasonable |
SONG: song tune hit | old new sad popular lovely |
READ: read | good quick dull light easy |
WOUND: cut | deep nasty small |
CAST: cast | strong famous young large |
RHYTHM: beat | steady slow fast strong |
COLLECTION: set | complete fine rare |
SHARE: split | fair even |
RESULT: upset | big major |
SUM: bill cost rent~ profit | |
WEATHER: rain~ snow~ storm frost~ | heavy light |
HEARSAY: rumor gossip~ lie | nasty silly |
GEAR: net trap target nail pipe tire folder | old new small large |
SECRET: password code | old new long |
BODY: knee foot eye leg arm hand shoulder ear | |
MONEY: dollar euro pound | |
OTHER: leaf hair~ champion meal war accident laundry~ homework~ | |
"""

GROUPS = """
PERSON: WORKER CHILD KIN
ADULT: WORKER KIN
PRODUCE: FRUIT VEGETABLE
GOODS: TOOL CLOTHES DEVICE TIMER TOY
READING: BOOK DOCUMENT MESSAGE
SURFACE: table shelf desk bench
"""

OWNED = """KIN PET HERD DISH TOOL CLOTHES CONTAINER DEVICE TIMER BOOK DOCUMENT MESSAGE
    PICTURE CAR BICYCLE PROPOSAL REMARK SECRET"""
# These say too little without an adjective: `the film has a cast`.
VAGUE = "WOUND CAST RHYTHM"
NAMES = "Anna Omar Maria David Priya Chen Sofia Ivan Amara Lucas Hana Peter Leila Kofi Emma Diego"
